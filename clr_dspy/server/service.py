"""Runs the votes: a few at a time, the rest in a bounded queue, each one accounted for."""

import asyncio
import copy
import time
import traceback
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import dspy

from clr_dspy.config.schema import Config, Notify
from clr_dspy.errors import CLRError, ConfigError, NoAnswerError
from clr_dspy.module import CLRModule
from clr_dspy.records import Result, Spend
from clr_dspy.server.answer import Answer, answer_of, usage_of
from clr_dspy.server.chat import Chat
from clr_dspy.server.forms import Fields, Form, form_of
from clr_dspy.server.limits import Limits
from clr_dspy.server.problems import ApiError, api_error

# Below these values samples are copies of each other, or nearly.
_GREEDY_BELOW = {"temperature": 0.1, "top_p": 0.1, "top_k": 2}

Vote = asyncio.Task[Answer | ApiError]


@dataclass(frozen=True)
class Job:
    """A request that is ready for its vote, with the names of its fields that have no effect."""

    chat: Chat
    form: Form
    clr: CLRModule
    ignored: list[str]


class Service:
    """Used on one event loop, except for `prepare`. `notify` gets a line for each vote."""

    def __init__(self, config: Config, limits: Limits, notify: Notify) -> None:
        self.limits, self._notify = limits, notify
        self.max_k = limits.max_k or config.k
        if self.max_k < config.k:
            raise ConfigError(f"max_k is {self.max_k}, which is below k ({config.k})")
        self.model = _served_name(config.solver[0].model)
        self._clr = config.clr(notify=notify)
        # Modules for other signatures borrow the LMs of that one, with their connections and loaded models.
        self._config = config.model_copy(update={"solver": [], "falsifier": config.falsifier and []})
        self._max_tokens = min(
            (model.max_tokens for model in config.solver if model.max_tokens), default=None
        )
        self._room = asyncio.Semaphore(limits.max_running)
        self._votes: set[Vote] = set()
        self._closing = False

    def load(self) -> dict[str, int]:
        running = min(len(self._votes), self.limits.max_running)
        return {"running": running, "queued": len(self._votes) - running}

    def prepare(self, chat: Chat) -> Job:
        """Refuse the request, or build its module. This calls no model."""
        if (chat.clr.k or 0) > self.max_k:
            raise ApiError(400, "invalid_value", f"clr.k must be at most {self.max_k}", param="clr.k")
        form = form_of(chat)
        clr = self._module(form)
        clr.policy = clr.policy.model_copy(
            update=chat.clr.model_dump(include={"k", "stop"}, exclude_none=True)
        )
        sampling, greedy = self._sampling(chat, clr.k)
        # The client's settings shape the text that it gets. A check cut short would let false claims survive.
        clr.solve.config = {**clr.solve.config, **sampling}
        unused = {"stop": chat.stop} if isinstance(form, Fields) else {"clr.vote_on": chat.clr.vote_on}
        return Job(chat, form, clr, [*greedy, *chat.unknown, *filter(unused.get, unused)])

    def start(self, job: Job) -> Vote:
        """Begin or queue a vote. Cancelling the task cancels its calls."""
        if self._closing:
            raise shutting_down()
        if len(self._votes) >= self.limits.max_running + self.limits.max_queue:
            message = f"the queue is full ({self.limits.max_queue} requests wait); try again later"
            raise ApiError(429, "queue_full", message, retry=True, headers={"retry-after": "1"})
        vote = asyncio.create_task(self._vote(job))
        self._votes.add(vote)
        vote.add_done_callback(self._votes.discard)
        return vote

    def close(self) -> None:
        self._closing = True
        for vote in self._votes:
            vote.cancel()

    async def _vote(self, job: Job) -> Answer | ApiError:
        began, meter = time.monotonic(), _Meter()

        def log(outcome: str) -> None:
            billed = f"billed {meter.billed.calls} calls and {meter.billed.tokens} tokens"
            self._notify(f"{time.strftime('%F %T')} {billed} in {time.monotonic() - began:.1f} s: {outcome}")

        try:
            async with self._room:
                with dspy.context(usage_tracker=meter, trace=[]):
                    result = await _result(job)
            answer = answer_of(result, job.form, job.ignored)
        except asyncio.CancelledError:
            log("cancelled; the provider may also bill calls that were in flight")
            if not self._closing:
                raise
            failure = shutting_down()
        except Exception as error:
            failure = api_error(error)
            log(f"{failure.status} {type(error).__name__} {_cause(error)}")
        else:
            log("answered" if result.groups else "cut off")
            return answer
        failure.extra["usage"] = usage_of(meter.billed)
        failure.retry &= not meter.billed.calls
        return failure

    def _module(self, form: Form) -> CLRModule:
        """A module of this request's own, with the server's settings."""
        own = copy.deepcopy(self._clr)
        if not isinstance(form, Fields):
            return own
        lms = {"solver_lm": own.solver_lms, "falsifier_lm": own.falsifier_lms}
        borrowed = {name: given for name, given in lms.items() if given}
        return self._config.clr(**form.module_arguments(), template=own.template, **borrowed)

    def _sampling(self, chat: Chat, k: int) -> tuple[dict[str, Any], list[str]]:
        """The request's settings for the solver, and the names of those left out as too greedy for a vote."""
        sampling = chat.model_dump(include={*_GREEDY_BELOW, "reasoning_effort"}, exclude_none=True)
        if sampling.get("top_k", 1) < 1:  # Local servers take 0 or -1 for "unset".
            del sampling["top_k"]
        greedy = [name for name, low in _GREEDY_BELOW.items() if k > 1 and sampling.get(name, low) < low]
        for name in greedy:
            del sampling[name]
        for name in ("presence_penalty", "frequency_penalty"):
            if penalty := getattr(chat, name):  # Some providers refuse even a zero.
                sampling[name] = penalty
        if longest := chat.max_completion_tokens or chat.max_tokens:
            sampling["max_tokens"] = min(longest, self._max_tokens or longest)
        return sampling, greedy


def shutting_down() -> ApiError:
    return ApiError(503, "shutting_down", "the server is shutting down", retry=True)


async def _result(job: Job) -> Result:
    config = {} if job.chat.seed is None else {"seed": job.chat.seed}
    try:
        out = await job.clr.acall(question=job.form.question, config=config)
    except NoAnswerError as error:
        # To a chat client, running out of tokens is a finish reason and not an error.
        if error.result and {failure.cause for failure in error.result.failures} == {"truncated"}:
            return error.result
        raise
    result: Result = out.clr
    return result


def _cause(error: Exception) -> str:
    """Only expected errors are known to hold no secret; of any other, only the place is told."""
    if isinstance(error, CLRError | dspy.LMError):
        return " ".join(str(error).split())
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"at {frame.filename}:{frame.lineno}"


class _Meter:
    """A DSPy usage tracker, which knows what was paid even when the vote ends in an error."""

    def __init__(self) -> None:
        self.billed = Spend()

    def add_usage(self, model: str, usage: dict[str, Any]) -> None:
        self.billed += Spend(
            calls=1,
            input_tokens=usage.get("prompt_tokens") or 0,
            output_tokens=usage.get("completion_tokens") or 0,
            reasoning_tokens=dict(usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
        )


def _served_name(model: str) -> str:
    """The name by which clients of the upstream know the model, and never a local path."""
    if model.endswith(".gguf"):
        return PurePath(model).name
    return model.removeprefix("hosted_vllm/").removeprefix("openai/")
