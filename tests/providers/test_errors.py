"""Each provider's errors, in its own shape and under its own status."""

import logging
import traceback

import dspy
import pytest

from clr_dspy import NoAnswerError
from tests.support.providers import KEY, ROUTE_SETTINGS, Refusal

QUOTA = "You exceeded your current quota, please check your plan and billing details."


def openai(status, code, message):
    return Refusal(status, {"error": {"message": message, "type": code, "param": None, "code": code}})


def anthropic(status, kind, message):
    return Refusal(status, {"type": "error", "error": {"type": kind, "message": message}})


def gemini(status, name, message, *details):
    return Refusal(
        status, {"error": {"code": status, "message": message, "status": name, "details": details}}
    )


def gemini_limit(period, delay):
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    return gemini(429, "RESOURCE_EXHAUSTED", QUOTA, {"violations": [violation]}, {"retryDelay": delay})


def ollama(status, message):
    return Refusal(status, {"error": message})


def on_openai_routes(*case):
    return [(route, *case) for route in ("compatible", "chat", "responses")]


@pytest.mark.parametrize(
    ("route", "refusal", "kind"),
    [
        *on_openai_routes(openai(401, "invalid_api_key", f"Incorrect API key: {KEY}"), dspy.LMAuthError),
        *on_openai_routes(openai(429, "insufficient_quota", QUOTA), dspy.LMBillingError),
        *on_openai_routes(openai(404, "model_not_found", "No such model"), dspy.LMUnsupportedModelError),
        (
            "responses",
            openai(400, "model_not_found", "The requested model 'x' does not exist."),
            dspy.LMUnsupportedModelError,
        ),
        ("anthropic", anthropic(401, "authentication_error", f"invalid x-api-key {KEY}"), dspy.LMAuthError),
        ("anthropic", anthropic(402, "billing_error", "Payment is due"), dspy.LMBillingError),
        (
            "anthropic",
            anthropic(400, "invalid_request_error", "Your credit balance is too low"),
            dspy.LMBillingError,
        ),
        ("anthropic", anthropic(404, "not_found_error", "model: x"), dspy.LMUnsupportedModelError),
        ("gemini", gemini(400, "INVALID_ARGUMENT", f"API key not valid. {KEY}"), dspy.LMAuthError),
        ("gemini", gemini_limit("Day", "37s"), dspy.LMBillingError),
        ("gemini", gemini(404, "NOT_FOUND", "models/x is not found"), dspy.LMUnsupportedModelError),
        ("ollama", ollama(401, f"unauthorized {KEY}"), dspy.LMAuthError),
        ("ollama", ollama(404, "model 'x' not found"), dspy.LMUnsupportedModelError),
    ],
)
def test_a_fault_that_every_call_would_meet_is_raised_at_once_without_the_key(
    provider, solve, caplog, capfd, route, refusal, kind
):
    provider.refusals = [refusal]
    with caplog.at_level(logging.INFO), pytest.raises(kind) as caught:
        solve(route)
    assert len(provider.requests) == 1
    assert KEY not in "".join([*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()])


@pytest.mark.parametrize(
    ("route", "refusal"),
    [
        *on_openai_routes(openai(429, "rate_limit_exceeded", "Rate limit reached")),
        *on_openai_routes(openai(503, "server_error", "The engine is currently overloaded")),
        ("anthropic", anthropic(429, "rate_limit_error", "Too many requests")),
        ("anthropic", anthropic(529, "overloaded_error", "Overloaded")),
        ("gemini", gemini_limit("Minute", "0s")),
        ("gemini", gemini(503, "UNAVAILABLE", "The model is overloaded.")),
        ("ollama", ollama(503, "server busy, please try again")),
    ],
)
def test_overload_is_retried(provider, solve, route, refusal):
    provider.refusals = [refusal]
    assert ([call.retries for call in solve(route).calls], len(provider.requests)) == ([1], 2)


@pytest.mark.parametrize(
    ("route", "refusal"),
    [
        *on_openai_routes(
            openai(400, "context_length_exceeded", "This model's maximum context length is 8 tokens")
        ),
        (
            "compatible",
            openai(400, "exceed_context_size_error", "the request exceeds the available context size"),
        ),
        ("ollama", ollama(400, "the prompt is longer than the context length currently available")),
        ("ollama", ollama(500, "the input length exceeds the context length")),
        ("anthropic", anthropic(400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum")),
        (
            "gemini",
            gemini(
                400,
                "INVALID_ARGUMENT",
                "The input token count (9) exceeds the maximum number of tokens allowed (8).",
            ),
        ),
    ],
)
def test_context_overflow_costs_the_sample_and_is_not_retried(provider, solve, route, refusal):
    provider.refusals = [refusal]
    with pytest.raises(NoAnswerError, match=r"1 rejected \(ContextWindowExceededError") as caught:
        solve(route)
    assert (caught.value.result.failures[0].kind, len(provider.requests)) == ("context", 1)


@pytest.mark.parametrize("route", ROUTE_SETTINGS)
def test_a_wait_of_an_hour_is_understood_and_declined(provider, solve, route):
    in_header = Refusal(429, {"error": {"message": "Slow down"}}, {"Retry-After": "3600"})
    provider.refusals = [gemini_limit("Minute", "3600s") if route == "gemini" else in_header]
    with pytest.raises(NoAnswerError, match=r"1 outage \(LMRateLimitError"):
        solve(route)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("route", ROUTE_SETTINGS)
def test_no_server_is_named_as_such(provider, solve, route):
    provider.close()
    with pytest.raises(dspy.LMTransportError, match=r"cannot reach 127\.0\.0\.1:\d+"):
        solve(route)


def test_a_request_beyond_the_limit_per_minute_is_not_waited_for(provider, solve):
    provider.refusals = [
        openai(429, "rate_limit_exceeded", "Request too large for gpt-4.1-mini on tokens per min")
    ]
    with pytest.raises(NoAnswerError, match=r"1 rejected .*Request too large"):
        solve("responses")
