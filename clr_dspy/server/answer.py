"""What a client is told about a finished vote, on either route."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clr_dspy.records import Result, Spend
from clr_dspy.replies import split_fields, visible_text
from clr_dspy.server.forms import Fields, Form, Prose
from clr_dspy.server.problems import ApiError

Json = dict[str, Any]

_ABSTAINED = "No answer: the solutions did not agree enough."


@dataclass(frozen=True)
class Answer:
    """`content` is in the form that the request asked for. `reasoning` is the winning solution alone."""

    content: str
    reasoning: str
    finish_reason: str
    used: Spend
    clr: Json


def answer_of(result: Result, form: Form, ignored: Sequence[str]) -> Answer:
    """The winning solution and its answer. With no winner, the first solution that was cut off."""
    details = {"answer": None, **result.model_dump(mode="json", exclude={"calls"}), "ignored": list(ignored)}
    used = result.usage["total"].used
    if isinstance(form, Fields):
        details["vote_on"] = list(filter(None, form.vote_on))
    if not result.groups:
        if isinstance(form, Fields) and form.asks_again:
            raise _without_fields("cut_off", "every solve was cut off; raise max_tokens", details)
        text = _first_cut_off(result)
        return Answer(form.cut(text) if isinstance(form, Prose) else text, "", "length", used, details)
    if result.abstained:
        if isinstance(form, Fields):
            raise _without_fields("abstained", _ABSTAINED, details)
        return Answer(form.cut(_ABSTAINED), "", "stop", used, details)
    winner = result.groups[0].members[0]
    best, details["answer"] = result.candidates[winner], details["candidates"][winner]["answer"]
    return Answer(form.write(best), best.reasoning, "stop", used, details)


def usage_of(spend: Spend) -> Json:
    """Usage under the names of the chat route, which errors use too."""
    return {
        "prompt_tokens": spend.input_tokens,
        "completion_tokens": spend.output_tokens,
        "total_tokens": spend.tokens,
        "prompt_tokens_details": {"cached_tokens": spend.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": spend.reasoning_tokens},
    }


def _first_cut_off(result: Result) -> str:
    reply = next(call.reply for call in result.calls if call.failure and call.failure.cause == "truncated")
    text = visible_text(reply)
    return split_fields(text, ["reasoning", "answer", "claims"]).get("reasoning", [text])[-1]


def _without_fields(code: str, message: str, details: Json) -> ApiError:
    """Prose in place of fields would only fail to parse. Clients do not retry this status."""
    error = ApiError(422, code, message)
    error.extra["clr"] = details
    return error
