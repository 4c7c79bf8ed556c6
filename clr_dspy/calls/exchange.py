"""One call of a `dspy.Predict`, with the prompt from DSPy's adapter and the reading done by us."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import dspy
from dspy.adapters.types.base_type import CUSTOM_TYPE_START_IDENTIFIER
from dspy.lm15 import Request
from pydantic import BaseModel

from clr_dspy.calls.identity import sample_config
from clr_dspy.calls.prices import OWN_PRICES
from clr_dspy.calls.transport import send
from clr_dspy.records import Call, Cause, Failure, Stage
from clr_dspy.signatures.reading import UnusableReplyError

# Takes the reply and whether it was cut off. Returns the output fields, or raises UnusableReplyError.
Reader = Callable[[str, bool], dict[str, Any]]
TraceEntry = tuple[dspy.Predict, dict[str, Any], dspy.Prediction]


async def ask(
    predictor: dspy.Predict,
    lm: dspy.BaseLM,
    inputs: dict[str, Any],
    read: Reader,
    *,
    stage: Stage,
    index: int,
    rollout: object,
    config: dict[str, Any],
    claim_count: int,
) -> tuple[Call, TraceEntry | None]:
    """Make exactly one call. The trace entry is private, and absent if the reply was unusable."""
    config = sample_config(lm, {**predictor.config, **config}, rollout, stage, index)
    config |= dict.fromkeys(OWN_PRICES)
    if getattr(lm.engine, "takes_reply_shape", False):
        config["reply_shape"] = _reply_shape(predictor.signature, claim_count)
    exchange = _Exchange(dspy.settings.adapter, read, stage, index)
    trace: list[TraceEntry] = []
    problem: tuple[Cause, str] | None = None
    try:
        with dspy.context(adapter=exchange, trace=trace, send_stream=None):
            await predictor.acall(lm=lm, config=config, **_as_plain_text(inputs))
    except UnusableReplyError as error:
        problem = error.cause, str(error)

    call = exchange.call
    assert call
    if problem and not call.failure:
        failure = Failure(stage=stage, index=index, cause=problem[0], message=problem[1])
        call = call.model_copy(update={"failure": failure})
    return call, trace[-1] if trace and not call.failure else None


@dataclass
class _Exchange:
    """Stands in for the adapter during one call, so that a bad reply never triggers a second one."""

    adapter: Any
    read: Reader
    stage: Stage
    index: int
    call: Call | None = None

    async def acall(
        self,
        lm: dspy.BaseLM,
        lm_kwargs: dict[str, Any],
        signature: Any,
        demos: list[Any],
        inputs: dict[str, Any],
    ) -> list[dict[str, Any]]:
        adapter = prompt_adapter(self.adapter)
        with dspy.context(adapter=adapter):
            request, options = _render(adapter, lm, lm_kwargs, signature, demos, inputs)
            self.call, _ = await send(lm, request, options, self.stage, self.index)
        if (failure := self.call.failure) and failure.cause != "truncated":
            raise UnusableReplyError(failure.cause, failure.message)
        return [self.read(self.call.reply, failure is not None)]


class _Rendered(BaseException):
    """Carries a finished request out of an adapter, past its `except Exception` fallbacks."""


class _Recorder:
    """Passes for the LM until the adapter calls it."""

    def __init__(self, lm: dspy.BaseLM) -> None:
        self._lm = lm

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def __call__(self, request: Request, **options: Any) -> NoReturn:
        raise _Rendered(request, options)


def prompt_adapter(configured: Any) -> Any:
    """The adapter that writes the prompts. JSON would corrupt LaTeX, so that one alone is replaced."""
    return dspy.XMLAdapter() if configured is None or isinstance(configured, dspy.JSONAdapter) else configured


def _render(
    adapter: Any,
    lm: dspy.BaseLM,
    lm_kwargs: dict[str, Any],
    signature: Any,
    demos: list[Any],
    inputs: dict[str, Any],
) -> tuple[Request, dict[str, Any]]:
    """The request that the adapter would send. Going through `__call__` keeps what `dspy.Refine` adds there."""
    try:
        adapter(_Recorder(lm), lm_kwargs, signature, demos, dict(inputs))
    except _Rendered as rendered:
        return rendered.args[0], rendered.args[1]
    raise TypeError(f"{type(adapter).__name__} returned without calling the LM")


def _as_plain_text(value: Any) -> Any:
    """DSPy turns text behind its marker into attachments, local files included. Text must stay text."""
    if type(value) is str:
        return value.replace(CUSTOM_TYPE_START_IDENTIFIER, "<< " + CUSTOM_TYPE_START_IDENTIFIER[2:])
    if type(value) is dict:
        return {name: _as_plain_text(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_plain_text, value))
    if isinstance(value, BaseModel) and not isinstance(value, dspy.Type):
        value = value.model_copy()
        vars(value).update(_as_plain_text(vars(value)))
    return value


def _reply_shape(signature: Any, claim_count: int) -> list[dict[str, Any]]:
    """Describes the reply to an engine that can constrain its decoding."""
    shape = []
    for name, output in signature.output_fields.items():
        if name in ("claims", "verdicts"):
            shape.append({"name": name, "kind": name, "count": claim_count})
        else:
            short = output.annotation in (str, int, float, bool) and name not in ("reasoning", "analysis")
            shape.append({"name": name, "kind": "line" if short else "text"})
    return shape
