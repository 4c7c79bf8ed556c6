"""Turns a request into a module of its own, and that module's vote into an answer or an error."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dspy

from clr_dspy.config.schema import Config, Notify
from clr_dspy.errors import NoAnswerError, UncheckedError
from clr_dspy.module import CLRModule
from clr_dspy.records import Result, Spend
from clr_dspy.server.answer import Answer, answer_of, details_of
from clr_dspy.server.chat import Chat
from clr_dspy.server.forms import Fields, Form, form_of
from clr_dspy.server.problems import ApiError, api_error

# Below these values samples are copies of each other, or nearly.
_GREEDY_BELOW = {"temperature": 0.1, "top_p": 0.1, "top_k": 2}

# Hears of each call as it is billed, so what was paid is known even if the vote fails or is cancelled.
Paid = Callable[[Spend], None]


@dataclass(frozen=True)
class Job:
    """A request that is ready for its vote, with the names of its fields that have no effect."""

    chat: Chat
    form: Form
    clr: CLRModule
    ignored: list[str]


class Voter:
    """Holds the server's models and settings. `notify` hears of downloads."""

    def __init__(self, config: Config, notify: Notify | None = None) -> None:
        self._clr = config.clr(notify=notify)
        # Modules for other signatures borrow the LMs of that one, with their connections and loaded models.
        self._config = config.model_copy(update={"solver": [], "falsifier": config.falsifier and []})
        self._max_tokens = min(
            (model.max_tokens for model in config.solver if model.max_tokens), default=None
        )

    def prepare(self, chat: Chat) -> Job:
        """Refuse the request, or build its module. This calls no model."""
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


async def vote(job: Job, paid: Paid) -> Answer | ApiError:
    try:
        with dspy.context(usage_tracker=_Meter(paid), trace=[]):
            return answer_of(await _result(job), job.form, job.ignored)
    except Exception as error:
        failure = api_error(error)
        if isinstance(error, UncheckedError) and error.result:
            # The solutions were paid for. What is left out quotes the upstream, whose words stay in the log.
            details = details_of(error.result, job.form, job.ignored)
            failure.extra["clr"] = {k: v for k, v in details.items() if k not in ("failures", "warnings")}
        return failure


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


@dataclass
class _Meter:
    """A DSPy usage tracker."""

    paid: Paid

    def add_usage(self, model: str, usage: dict[str, Any]) -> None:
        def detail(group: str, name: str) -> int:
            return dict(usage.get(group) or {}).get(name) or 0

        spend = Spend(
            calls=1,
            input_tokens=usage.get("prompt_tokens") or 0,
            output_tokens=usage.get("completion_tokens") or 0,
            reasoning_tokens=detail("completion_tokens_details", "reasoning_tokens"),
            cached_tokens=detail("prompt_tokens_details", "cached_tokens"),
        )
        self.paid(spend)
