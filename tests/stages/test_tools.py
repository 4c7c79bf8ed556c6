import asyncio
import json
import threading

import dspy
import pytest

from clr_dspy import CLRModule, CLRWarning, UncheckedError, Verifier
from clr_dspy.stages.tools import MAX_STEPS
from tests.stages.world import fields, parts
from tests.support.server import error


def multiply(a: int, b: int) -> int:
    """Multiply two whole numbers."""
    assert threading.current_thread().name not in ("clr-dspy", "MainThread")
    return a * b


async def multiply_async(a: int, b: int) -> int:
    assert threading.current_thread().name != "clr-dspy"
    return a * b


def multiply_on_a_loop(a: int, b: int) -> int:
    return asyncio.run(multiply_async(a, b))


def using(name, **args):
    return lambda request: fields(
        request, analysis="Let me see.", tool_calls=json.dumps([{"name": name, "args": args}]), verdicts=""
    )


def once(script):
    return lambda request: script(request) if request.field("tool_results") == "None yet." else None


@pytest.mark.parametrize("function", [multiply, multiply_async, multiply_on_a_loop])
def test_the_falsifier_sees_what_its_tool_returned(model, ask, function):
    server = model("41", "42", falsify=once(using("times", a=6, b=7)))
    clr = CLRModule(k=2, m=2, tools=[dspy.Tool(function, name="times")])
    out = ask(clr)
    assert (out.answer, len(out.clr.calls), out.clr.failures) == ("42", 6, [])
    shown = sorted(request.field("tool_results") for request in server.of("falsify"))
    assert shown == ["None yet."] * 2 + ['Step 1: times({"a": 6, "b": 7}) returned 42'] * 2
    ask(clr)
    assert len(server.requests) == 6


@pytest.mark.parametrize("adapter", [None, dspy.ChatAdapter(), dspy.JSONAdapter()], ids=type)
def test_the_verifier_takes_tools_under_any_adapter(model, adapter):
    server = model(falsify=once(using("multiply", a=6, b=7)))
    with dspy.context(adapter=adapter):
        assert Verifier(tools=[multiply])(question="q", claims=["true", "false"]).weight == 0.25
    assert "Multiply two whole numbers." in server.requests[0].system
    assert "returned 42" in server.requests[1].prompt


def test_a_reply_with_verdicts_ends_the_loop_at_once(model):
    server = model()
    CLRModule(k=1, m=2, tools=[multiply])(question="q")
    assert parts(server) == ["claims", "falsify"]


@pytest.mark.parametrize(
    ("script", "told"),
    [
        (using("divide", a=1), "the tools are multiply"),
        (using("multiply", a="six", b=7), "failed with ValueError"),
        (lambda request: fields(request, tool_calls='[{"name": "multiply", '), "could not be read"),
    ],
)
def test_a_bad_tool_call_is_explained_to_the_model(model, script, told):
    server = model(falsify=once(script))
    assert CLRModule(k=1, m=2, tools=[multiply])(question="q").clr.checked
    assert told in server.requests[-1].field("tool_results")


def test_running_out_of_steps_is_unreadable(model):
    server = model(falsify=using("multiply", a=1, b=1))
    with pytest.warns(CLRWarning, match="unreadable"):
        result = CLRModule(k=1, m=2, tools=[multiply])(question="q").clr
    assert [verdict.status for verdict in result.candidates[0].verdicts] == ["unreadable"] * 2
    assert (len(server.of("falsify")), result.checked, result.confidence) == (MAX_STEPS, False, 0)
    assert "Give your verdicts now" in server.requests[-1].prompt


def test_a_call_lost_in_the_loop_is_no_verdict(model):
    model(falsify=lambda request: once(using("multiply", a=1, b=1))(request) or error(500))
    with pytest.raises(UncheckedError):
        CLRModule(k=1, m=2, tools=[multiply])(question="q")


def test_a_tool_that_loses_its_own_call_costs_no_verdict(model):
    def consult(topic: str) -> str:
        return dspy.Predict("topic -> remark")(topic=topic).remark

    model(falsify=once(using("consult", topic="primes")), remark=lambda request: error(500))
    result = CLRModule(k=1, m=2, tools=[consult])(question="q").clr
    assert (result.checked, len(result.failures), result.warnings) == (True, 1, [])


def test_a_tools_own_calls_are_counted(model):
    def consult(topic: str) -> str:
        return dspy.Predict("topic -> remark")(topic=topic).remark

    server = model(falsify=once(using("consult", topic="primes")))
    clr = CLRModule(k=1, m=2, tools=[consult])
    with dspy.context(trace=[]):
        assert len(clr(question="q").clr.calls) == len(server.requests) == 4
        assert [entry[0] for entry in dspy.settings.trace] == [clr.solve, clr.falsify]
