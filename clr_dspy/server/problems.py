"""Errors in OpenAI's shape, and the status that each upstream fault deserves."""

import json
import math
import traceback
from collections import Counter
from typing import Any

import dspy
from fastapi import Response

from clr_dspy.errors import CLRError, NoAnswerError, UncheckedError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}

# The upstream's own words stay in the log: they can name its address, its account or part of its key.
_UPSTREAM = {
    "LMAuthError": (502, "upstream_auth_failed", "the upstream model refused this server's key"),
    "LMBillingError": (502, "upstream_quota_exceeded", "the upstream model's quota is used up"),
    "LMUnsupportedModelError": (502, "upstream_model_not_found", "the upstream does not serve the model"),
    "LMTransportError": (502, "upstream_unreachable", "the upstream model cannot be reached"),
    "LMRateLimitError": (429, "rate_limit_exceeded", "the upstream model is rate-limited"),
    "LMTimeoutError": (504, "upstream_timeout", "the upstream model did not reply in time"),
    "ContextWindowExceededError": (
        400,
        "context_length_exceeded",
        "the messages and max_tokens exceed the model's maximum context length",
    ),
}
_OTHER = (502, "upstream_error", "the upstream model failed")


class ApiError(CLRError):
    """`retry` tells a client that sending the request again is cheap and may help. `cause` is for the log."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        retry: bool = False,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.retry = status, code, param, retry
        self.headers = headers or {}
        self.extra: dict[str, Any] = {}
        self.cause = message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, self.code, str(self)), vars(self)

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {
            "error": {
                "message": str(self),
                "type": kind,
                "param": self.param,
                "code": self.code,
                **self.extra,
            }
        }

    def response(self) -> Response:
        # OpenAI's clients resend on 429 and 5xx unless this header forbids it.
        headers = {**self.headers, "x-should-retry": "true" if self.retry else "false"}
        return Response(json.dumps(self.body()), self.status, headers, "application/json")


def unsupported(param: str, message: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", message, param=param)


def api_error(error: BaseException) -> ApiError:
    """What a client is told about a vote that failed."""
    if isinstance(error, ApiError):
        return error
    failure = _translated(error)
    failure.cause = f"{type(error).__name__} {_cause(error)}"
    return failure


def _cause(error: BaseException) -> str:
    """Only expected errors are known to hold no secret; of any other, only the place is told."""
    if isinstance(error, CLRError | dspy.LMError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"at {frame.filename}:{frame.lineno}"


def _translated(error: BaseException) -> ApiError:
    if isinstance(error, UncheckedError):
        message = "the upstream model replied to no check, so the solutions are unchecked"
        return ApiError(502, "upstream_checks_failed", message)
    if isinstance(error, NoAnswerError):
        return _no_answer(error)
    if isinstance(error, dspy.LMUnsupportedFeatureError):
        return ApiError(
            400, "unsupported_parameter", f"the upstream model refused a setting: {error.message}"
        )
    if isinstance(error, dspy.LMError):
        return _upstream(type(error).__name__, error.retry_after)
    return ApiError(500, "internal_error", "the vote failed; the server's log has the cause")


def _upstream(kind: str, retry_after: float | None = None) -> ApiError:
    status, code, message = _UPSTREAM.get(kind, _OTHER)
    headers = {"retry-after": str(math.ceil(retry_after))} if retry_after else None
    return ApiError(status, code, message, retry=status == 429, headers=headers)


def _no_answer(error: NoAnswerError) -> ApiError:
    failures = error.result.failures if error.result else []
    counts = Counter(failure.cause for failure in failures).most_common()
    cause = counts[0][0] if counts else None
    if cause == "cancelled":
        return ApiError(504, "upstream_timeout", "the server's time budget ran out before any answer came")
    if cause in ("outage", "rejected"):
        # A failed call's message begins with the name of its error.
        message = next(failure.message for failure in failures if failure.cause == cause)
        kind = message.partition(":")[0]
        if cause == "outage" or kind in _UPSTREAM:
            return _upstream(kind)
        return ApiError(400, "upstream_rejected", f"the upstream model rejected the request: {message}")
    causes = ", ".join(f"{count} {name}" for name, count in counts)
    return ApiError(502, "no_answer", f"no solve gave a usable answer ({causes})")
