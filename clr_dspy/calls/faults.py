"""Sorts provider errors into those that end the whole call and those that cost one sample."""

import errno
import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

import dspy

from clr_dspy.calls.keys import SECRET_NAME
from clr_dspy.records import Cause

_FATAL = (
    dspy.LMAuthError,
    dspy.LMBillingError,
    dspy.LMConfigurationError,
    dspy.LMUnsupportedFeatureError,
    dspy.LMUnsupportedModelError,
)
# What providers say under a status that means something milder. Gemini's limit per minute also speaks of
# an exceeded quota, so those words alone decide nothing.
_NO_QUOTA = re.compile(
    r"insufficient_quota|credit balance is too low|reached your specified (workspace )?API usage limits"
    r"|quotaId\W+\w*PerDay|limit: 0\b"
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|API key expired")
_OVERFLOW = re.compile(r"maximum context length|exceeds the (available )?context|prompt is too long")
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")
# Class names in front, an object's address, and at the end what is meant for the users of other libraries.
_WRAPPING = re.compile(
    r"^(litellm\.\w+: |\w+Error: )+|ssl:<.*?>"
    r"|(Received Model Group|Passed model=|To drop |To fix:|Handle with `litellm).*",
    re.DOTALL,
)
_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH)
_MAX_MESSAGE = 400


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The chain of one attempt. After a Router's retry, the earlier attempt hangs below the HTTP error."""
    seen, below_http = set(), False
    while error is not None and id(error) not in seen:
        if below_http and hasattr(error, "llm_provider"):
            return
        seen.add(id(error))
        below_http |= type(error).__module__.startswith("httpx")
        yield error
        error = error.__cause__ or error.__context__


def is_fatal(error: dspy.LMError) -> bool:
    """A bad key, no quota or an unknown model: every other call would fail the same way."""
    return isinstance(error, _FATAL) or error.status in (401, 402, 403, 404)


def is_unreachable(error: BaseException) -> bool:
    kinds = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)
    return any(
        isinstance(cause, kinds)
        or (isinstance(cause, OSError) and cause.errno in _NO_ROUTE)
        # A name with several addresses, such as localhost, fails with a bare OSError.
        or type(cause).__name__.startswith("ClientConnector")
        or (type(cause) is OSError and "Connect call failed" in str(cause))
        for cause in causes(error)
        if getattr(cause, "errno", None) not in (errno.EMFILE, errno.ECONNRESET)
    )


def cause_of(error: BaseException | None) -> Cause:
    return "rejected" if isinstance(error, dspy.LMInvalidRequestError) else "outage"


def retyped(error: dspy.LMError, lm: dspy.BaseLM) -> dspy.LMError:
    """The error under its true type, in one line, with no secret and no chain of causes that could hold one."""
    kind, message = _true_type(error), _WRAPPING.sub("", error.message or str(error))
    if is_unreachable(error):
        kind, message = dspy.LMTransportError, f"cannot reach {_hosts(lm) or 'the server'}: {message}"
    elif kind is dspy.LMUnsupportedModelError and _hosts(lm):
        message = f"{_hosts(lm)} has no such model or route (check model and api_base): {message}"
    for secret in sorted(_secrets(lm), key=len, reverse=True):
        message = message.replace(secret, "[secret]")
    clean: dspy.LMError = kind(message=" ".join(message.split())[:_MAX_MESSAGE], model=lm.model)
    clean.status, clean.provider, clean.retry_after = error.status, error.provider, _retry_after(error)
    return clean


def _true_type(error: dspy.LMError) -> type[dspy.LMError]:
    text = str(error)
    kinds = (
        (dspy.LMAuthError, error.status in (401, 403) or (error.status == 400 and _BAD_KEY.search(text))),
        (dspy.LMBillingError, error.status == 402 or (error.status in (400, 429) and _NO_QUOTA.search(text))),
        (dspy.LMBillingError, "exceeded your current quota" in text and not _is_google(text)),
        (dspy.ContextWindowExceededError, error.status == 400 and _OVERFLOW.search(text)),
        # Larger than the limit per minute itself, so no wait would help.
        (dspy.LMInvalidRequestError, error.status == 429 and "Request too large" in text),
    )
    return next((kind for kind, fits in kinds if fits), type(error))


def _is_google(text: str) -> bool:
    return "RESOURCE_EXHAUSTED" in text or "ai.google.dev" in text


def _retry_after(error: dspy.LMError) -> float | None:
    """Some litellm routes leave the header on the original exception only, and Gemini uses the body."""
    if error.retry_after is not None:
        return float(error.retry_after)
    for cause in causes(error):
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            return max(0.0, float(vars(cause)["litellm_response_headers"]["retry-after"]))
    delay = _RETRY_DELAY.search(str(error))
    return float(delay[1]) if delay else None


def _addresses(lm: dspy.BaseLM) -> list[str]:
    single = lm.kwargs.get("api_base") or lm.kwargs.get("base_url")
    return [str(single)] if single else list(getattr(lm.engine, "addresses", ()))


def _hosts(lm: dspy.BaseLM) -> str:
    return ", ".join(urlsplit(address).netloc.rpartition("@")[2] for address in _addresses(lm))


def _secrets(lm: dspy.BaseLM) -> set[str]:
    found = [
        value.strip() for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) >= 8
    ]
    found += [value for name, value in lm.kwargs.items() if SECRET_NAME.search(name)]
    found.append(getattr(lm.engine, "api_key", ""))
    for name in ("headers", "extra_headers", "extra_query"):
        found += [str(value).rpartition(" ")[2] for value in (lm.kwargs.get(name) or {}).values()]
    for url in map(urlsplit, _addresses(lm)):
        found += [url.password or "", *(value for _, value in parse_qsl(url.query))]
    return {value for value in found if isinstance(value, str) and len(value) >= 4}
