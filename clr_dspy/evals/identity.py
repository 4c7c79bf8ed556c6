"""What must stay the same for a run to be resumed: models, sampling settings, prompts and problems."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import dspy

from clr_dspy.calls.adapters import prompt_adapter
from clr_dspy.calls.internals import CLIENT_KEYS, get_annotation_name
from clr_dspy.calls.transport import digest
from clr_dspy.calls.wire import OWN_PRICES
from clr_dspy.datasets import Problem
from clr_dspy.errors import DataError
from clr_dspy.evals.log import RunLog
from clr_dspy.module import CLRModule

_NOT_SAMPLING = {*CLIENT_KEYS, *OWN_PRICES, "n"}
_CREDENTIAL = re.compile(r"key|secret|password|credential|(?:^|_)token$", re.IGNORECASE)


def identity_of(clr: CLRModule) -> dict[str, Any]:
    """Addresses, keys, timeouts and prices are left out: they may change, and must not be stored."""
    roles = clr.roles()
    identity = {
        "solver": [_model(lm, clr.solve) for lm in roles["solve"].lms],
        "falsifier": [_model(lm, clr.falsify) for lm in roles["falsify"].lms],
        "m": clr.m,
        "vote_on": clr.vote_on,
        "solve prompt": _prompt(clr.solve),
        "falsify prompt": _prompt(clr.falsify),
        "plain prompt": _prompt(clr.baseline().solve),
    }
    plain: dict[str, Any] = json.loads(json.dumps(identity, default=str))
    return plain


def require_same_run(log: RunLog, identity: dict[str, Any], problems: Sequence[Problem]) -> None:
    changes = list(_differences("", log.header.identity, identity)) if log.header else []
    if change := _changed_problem(log, problems):
        changes.append(change)
    if changes:
        raise DataError(
            f"{log.path.parent} holds another run: {'; '.join(changes)}. Undo that, or use another folder"
        )


def _model(lm: dspy.BaseLM, predictor: dspy.Predict) -> dict[str, Any]:
    described = {"model": lm.model}
    for name, value in {**lm.kwargs, **predictor.config}.items():
        if value is not None and name not in _NOT_SAMPLING and not _CREDENTIAL.search(name):
            # Free-form settings could hold a secret, so only their digest is kept.
            harmless = isinstance(value, int | float) or name == "reasoning_effort"
            described[name] = value if harmless else digest(json.dumps(value, sort_keys=True, default=str))
    return described


def _prompt(predictor: dspy.Predict) -> dict[str, Any]:
    fields = predictor.signature.fields
    prompt = {
        "instructions": predictor.signature.instructions,
        "fields": {name: field.json_schema_extra["desc"] for name, field in fields.items()},
        "examples": [{name: demo[name] for name in fields if name in demo} for demo in predictor.demos],
    }
    # Text fields and the XML adapter go without saying.
    for name, field in fields.items():
        if field.annotation is not str:
            prompt[f"type of {name}"] = get_annotation_name(field.annotation)
    if (adapter := type(prompt_adapter(dspy.settings.adapter))) is not dspy.XMLAdapter:
        prompt["adapter"] = adapter.__name__
    return prompt


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(f"{name} {key}".strip(), old.get(key), new.get(key))
    elif name in ("solver", "falsifier") and len(old) == len(new):
        for before, after in zip(old, new, strict=True):
            yield from _differences(name, before, after)
    elif old != new:
        short = len(f"{old}{new}") < 160
        yield f"the {name} changed" + (f" from {old!r} to {new!r}" if short else "")


def _changed_problem(log: RunLog, problems: Sequence[Problem]) -> str | None:
    """A run may be given more of its problems, or fewer, but not others."""
    for problem in problems:
        logged = log.problems.get(problem.id)
        if logged and (logged.question, logged.gold) != (problem.question, problem.gold):
            part = "question" if logged.question != problem.question else "gold answer"
            return f"the data set changed (the {part} of problem {problem.id!r})"
    given = {problem.id for problem in problems}
    gone = [name for name in log.problems if name not in given]
    if gone and given - log.problems.keys():
        return f"the data set changed (problem {gone[0]!r} is gone, and others are new)"
    return None
