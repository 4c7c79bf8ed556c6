"""The program under evaluation: the CLR modules in it, its baseline, and a digest of the user's code."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import dspy

from clr_dspy.calls.transport import digest
from clr_dspy.errors import ConfigError
from clr_dspy.evals.log_format import Arm, Kind, PlanLine
from clr_dspy.module import CLRModule, Verifier
from clr_dspy.module.base import Base
from clr_dspy.module.predictor import held
from clr_dspy.records import Stage

Metric = Callable[[dspy.Example, dspy.Prediction], Any]

_OURS = ("dspy.", "clr_dspy.")


class Program:
    """`module` is the user's program, `voters` every module of ours in it, and `first` the one it is named by."""

    def __init__(self, module: dspy.Module, metric: Metric | None = None) -> None:
        if not isinstance(module, dspy.Module):
            raise ConfigError(f"the program must be a dspy.Module, not {type(module).__name__}")
        if metric is not None and not callable(metric):
            raise ConfigError(f"metric must be a function, not {type(metric).__name__}")
        self.module, self.metric = module, metric
        self.voters: list[Base] = within(module, Base)
        clrs = [module] if isinstance(module, Verifier) else within(module, CLRModule)
        if not clrs:
            raise ConfigError(f"{type(module).__name__} holds no CLRModule, so there is nothing to compare")
        if any(voter.policy.budget.seconds for voter in self.voters):
            raise ConfigError(
                "an evaluation cannot use a time budget per question: its calls wait in the run's own queue"
            )
        self.first: Base = clrs[0]
        # A subclass with a `forward` of its own may return anything, so it is a program like any other.
        itself = module is self.first and _is_ours(type(module).forward)
        self.kind: Kind = "solutions" if isinstance(module, Verifier) else "module" if itself else "program"

    @cached_property
    def plain(self) -> dspy.Module:
        """The baseline: the same program, with a plain vote in place of each `CLRModule`."""
        return _baseline_of(self.module)

    def arm(self, arm: Arm) -> dspy.Module:
        return self.module if arm == "clr" else self.plain

    def plan(self, repeats: int, baseline: bool) -> PlanLine:
        if repeats < 1:
            raise ConfigError("repeats must be at least 1")
        if baseline and self.kind == "program" and self.module is self.first:
            raise ConfigError(
                "a CLRModule with a forward of its own has no baseline; hold it in a dspy.Module"
            )
        baseline = baseline and self.kind != "solutions" and self.plain is not None
        return PlanLine(
            policy=self.first.policy,
            repeats=repeats,
            baseline=baseline,
            kind=self.kind,
            code=self._code(),
            replayable=self.kind != "program" and not (self.first.aggregate or self.first.judge_lms),
        )

    def by_place(self, stage: Stage) -> bool:
        """Whether a sample makes just one call in this stage, which the run's identity then fixes."""
        if self.kind != "module" or "solver" in vars(self.first):
            return False
        return stage == "solve" or (
            stage == "falsify" and not self.first.tools and all(map(_is_ours, self.first.checks))
        )

    def _code(self) -> str:
        """Empty for a plain `CLRModule` and the built-in grading. When it changes, trials are run again."""
        parts: list[object] = [_source(self.metric)] if self.metric else []
        parts += [
            _source(kind)
            for kind in dict.fromkeys(map(type, within(self.module, dspy.Module)))
            if not _is_ours(kind)
        ]
        for voter in self.voters:
            parts += map(
                _source,
                filter(None, [voter.key, voter.aggregate, *voter.checks, *(t.func for t in voter.tools)]),
            )
            parts += [lm.model for lm in voter.judge_lms]
            parts += [voter.policy.deciding()] if voter is not self.first else []
        return digest(*parts) if parts else ""


def within(module: dspy.Module, kind: type) -> list[Any]:
    """The modules of a kind at any depth, tuned ones included."""
    return [found for _, found in module.named_sub_modules(type_=kind)]


def _baseline_of(module: dspy.Module) -> dspy.Module:
    """The same program, with each `CLRModule` replaced by its baseline."""
    if isinstance(module, CLRModule):
        module = module.baseline()
    if not (clrs := within(module, CLRModule)):
        return module
    plain: dspy.Module = held(module, {id(clr): _baseline_of(clr) for clr in clrs})
    if within(plain, CLRModule) or any(_reaches(module, plain)):
        raise ConfigError(
            "the baseline cannot be built: keep each CLRModule in an attribute, a list or a dict, "
            "and call it from there; or pass baseline=False"
        )
    return plain


def _reaches(original: dspy.Module, plain: dspy.Module) -> Iterator[bool]:
    """An attribute that is a method of the original would still call its CLR modules."""
    holders = [part for part in within(original, dspy.Module) if within(part, CLRModule)]
    for part in within(plain, dspy.Module):
        for value in vars(part).values():
            for item in value.values() if isinstance(value, dict) else [value]:
                function = item.func if isinstance(item, dspy.Tool) else item
                owner = function.__self__ if inspect.ismethod(function) else function
                yield any(owner is holder for holder in holders)


def _is_ours(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith(_OURS)


def _source(code: Any) -> str:
    named = code if hasattr(code, "__qualname__") else getattr(code, "func", type(code))
    if not _is_ours(named):
        with suppress(OSError, TypeError, SyntaxError):
            return inspect.getsource(named)
    compiled = getattr(named, "__code__", None)  # What was typed at a prompt has no source.
    return (
        f"{getattr(named, '__qualname__', '')} {'' if _is_ours(named) else getattr(compiled, 'co_code', '')}"
    )
