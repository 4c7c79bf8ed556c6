"""Sends one request through a DSPy LM: merged with its twins, rate-limited, retried and metered."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import dspy
from dspy.clients.call_result import response_text
from dspy.lm15 import Request, Response

from clr_dspy.calls import faults, wire
from clr_dspy.calls.gate import MAX_WAIT_SECONDS, Gate
from clr_dspy.calls.identity import digest, endpoint_id
from clr_dspy.calls.loop import in_thread
from clr_dspy.calls.prices import cost_of
from clr_dspy.errors import CLRError
from clr_dspy.records import Call, Cause, Failure, Stage

DEFAULT_TIMEOUT_SECONDS = 1800.0
# DSPy puts `timeout` into the cache key, so raising it would discard every paid reply.
# The engine always gets this value, and the real deadline is kept here.
_ENGINE_TIMEOUT_SECONDS = 86400.0
_ATTEMPTS_PER_RETRY = 8
_BACKOFF_SECONDS = 0.5

_gates: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, Gate]] = WeakKeyDictionary()
_twins: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@dataclass
class Receipt:
    """What one request came to, over all its attempts. Also DSPy's usage tracker while it runs."""

    response: Response | None = None
    error: dspy.LMError | None = None
    cost: float | None = None
    billed: bool = False
    sent: bool = False
    retries: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    outer_tracker: Any = None

    def add_usage(self, model: str, usage: dict[str, Any]) -> None:
        # DSPy calls this for paid replies only.
        self.billed = True
        self.input_tokens += usage.get("prompt_tokens") or 0
        self.output_tokens += usage.get("completion_tokens") or 0
        if self.outer_tracker is not None:
            self.outer_tracker.add_usage(model, usage)


async def send(
    lm: dspy.BaseLM,
    request: Request,
    options: dict[str, Any],
    stage: Stage,
    index: int,
    *,
    interrupted: Callable[[Call], object] | None = None,
) -> tuple[Call, Response | None]:
    """Make one call. A fault that costs only this sample is its `failure`; any other is raised.

    The response is None unless the reply ended normally or at the token limit. If the call is cancelled or
    raises, `interrupted` first gets its record, with the requests made and the tokens paid so far.
    """
    receipt = Receipt(outer_tracker=dspy.settings.usage_tracker)
    try:
        await _send(lm, request, options, receipt)
    except BaseException as error:
        if interrupted:
            interrupted(_record(lm, stage, index, receipt, error))
        raise
    call = _record(lm, stage, index, receipt, receipt.error)
    return call, None if call.failure and call.failure.cause != "truncated" else receipt.response


def _record(lm: dspy.BaseLM, stage: Stage, index: int, receipt: Receipt, error: BaseException | None) -> Call:
    response = receipt.response
    problem: tuple[Cause, str] | None = None
    if error and not isinstance(error, Exception):
        problem = (
            "cancelled",
            "cancelled; the provider may still bill this call" if receipt.sent else "cancelled",
        )
    elif response is None:
        problem = faults.cause_of(error), f"{type(error).__name__}: {error}"
    elif response.finish_reason == "content_filter":
        problem = "rejected", "the provider's content filter stopped the reply"
    elif response.finish_reason == "length":
        problem = "truncated", "the reply was cut off at the token limit; raise max_tokens"
    too_long = isinstance(error, dspy.ContextWindowExceededError)
    kind: Any = "context" if too_long else "" if receipt.sent else "unsent"
    return Call(
        stage=stage,
        index=index,
        model=lm.model,
        reply=(response_text(response) or "").encode(errors="replace").decode() if response else "",
        input_tokens=receipt.input_tokens,
        output_tokens=receipt.output_tokens,
        reasoning_tokens=(response.usage.reasoning_tokens or 0) if response else 0,
        cost=cost_of(lm, receipt.input_tokens, receipt.output_tokens, receipt.cost),
        billed=receipt.billed,
        retries=receipt.retries,
        failure=problem
        and Failure(stage=stage, index=index, cause=problem[0], message=problem[1], kind=kind),
    )


async def _send(lm: dspy.BaseLM, request: Request, options: dict[str, Any], receipt: Receipt) -> None:
    request = wire.corrected(lm, request)
    cached = options.get("cache", lm.cache) and (
        dspy.cache.enable_disk_cache or dspy.cache.enable_memory_cache
    )
    # An identical call waits for the one in flight, then finds its reply in the cache.
    twin = _twins.setdefault(digest(id(asyncio.get_running_loop()), request, options), asyncio.Lock())
    async with twin if cached else nullcontext():
        fatal = await _send_with_retries(lm, request, options, receipt)
    if fatal:
        raise fatal
    if receipt.response and not receipt.billed:
        usage = receipt.response.usage
        receipt.input_tokens, receipt.output_tokens = usage.input_tokens or 0, usage.output_tokens or 0


async def _send_with_retries(
    lm: dspy.BaseLM, request: Request, options: dict[str, Any], receipt: Receipt
) -> dspy.LMError | CLRError | None:
    """Returns an error that must end the whole call; raising it here would chain a cause with secrets."""
    gate = _gates.setdefault(asyncio.get_running_loop(), defaultdict(Gate))[endpoint_id(lm)]
    if not gate.warm:
        await asyncio.to_thread(wire.warm_up, lm)  # It must not count against a deadline.
        gate.warm = True
    began = time.monotonic()
    attempts = strikes = timeouts = 0
    while True:
        try:
            async with gate.slot(began, lm.num_retries):
                receipt.retries, attempts, sent_at = attempts, attempts + 1, time.monotonic()
                receipt.sent = True
                raw = await _attempt(lm, request, options, receipt)
                if raw is None:
                    if receipt.billed:
                        gate.replied()
                    return None
                error = faults.retyped(raw, lm)
                if limited := isinstance(error, dspy.LMRateLimitError):
                    gate.refused(error, sent_at, error.retry_after)
        except dspy.LMRateLimitError as refusal:
            receipt.error = refusal
            return None
        if ours := next((cause for cause in faults.causes(raw) if isinstance(cause, CLRError)), None):
            return ours
        unreachable = faults.is_unreachable(raw)
        if faults.is_fatal(error) or (unreachable and not gate.replies):
            return error

        strikes += not limited  # The gate says when a rate limit has lasted too long.
        timeouts += isinstance(error, dspy.LMTimeoutError)
        if (
            not dspy.is_retryable_lm_error(error)
            or strikes > lm.num_retries
            or timeouts > 1  # A generation that timed out may have been billed.
            or attempts > _ATTEMPTS_PER_RETRY * lm.num_retries
            or (error.retry_after or 0) > MAX_WAIT_SECONDS
        ):
            receipt.error = error
            return error if unreachable else None
        if not limited:
            backoff = min(_BACKOFF_SECONDS * 2**strikes, MAX_WAIT_SECONDS) * random.uniform(0.5, 1)
            await asyncio.sleep(max(error.retry_after or 0, backoff))


async def _attempt(
    lm: dspy.BaseLM, request: Request, options: dict[str, Any], receipt: Receipt
) -> dspy.LMError | None:
    options = dict(options)
    deadline = None
    timeout = options.get("timeout", lm.kwargs.get("timeout")) or DEFAULT_TIMEOUT_SECONDS
    if isinstance(lm.engine, str) and isinstance(timeout, int | float):
        deadline, options["timeout"] = timeout, _ENGINE_TIMEOUT_SECONDS
    single = _single_attempt_copy(lm, receipt)
    try:
        with dspy.context(usage_tracker=receipt, disable_history=False, send_stream=None):
            async with asyncio.timeout(deadline):
                receipt.response = await single.acall(request, **options)
    except TimeoutError:
        return dspy.LMTimeoutError(f"no reply within {timeout} s; raise the timeout setting")
    except dspy.LMError as error:
        return error
    return None


def _single_attempt_copy(lm: dspy.BaseLM, receipt: Receipt) -> dspy.BaseLM:
    """A copy without DSPy's retries, which have no jitter and obey any Retry-After."""
    needs_thread = not isinstance(lm.engine, str) and lm.async_engine is None
    single = lm.copy(num_retries=0, **({"async_engine": _Threaded(lm.engine)} if needs_thread else {}))
    keep_history = not dspy.settings.disable_history

    def update_history(entry: dict[str, Any]) -> None:
        # The history entry is the only place where DSPy reports a cost.
        receipt.cost = entry["cost"]
        if keep_history:
            entry["kwargs"].pop("timeout", None)
            lm.update_history(entry)

    single.update_history = update_history
    return single


class _Threaded:
    """Lets an engine that only blocks take the async path."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine

    async def complete(self, request: Request) -> Response:
        return await in_thread(lambda: self.engine.complete(request))
