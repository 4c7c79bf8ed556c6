"""Budgets where a stage takes several calls."""

import threading
import warnings
from collections import Counter
from itertools import cycle

import dspy
import pytest

from clr_dspy import Budget, CLRModule, CLRWarning, NoAnswerError, SelfConsistency
from tests.stages.test_tools import multiply, once, using
from tests.stages.world import Model, Scripted, TwoCalls, fields
from tests.support.server import Reply

TOOL_USE = once(using("multiply", a=6, b=7))


def quietly(module):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CLRWarning)
        return module(question="q")


def steps(out):
    return Counter((call.stage, call.index) for call in out.clr.calls)


@pytest.mark.parametrize("stop", ["never", "exact", "adaptive"])
def test_every_call_cap_holds_and_leaves_an_answer(model, stop):
    server = model("41", "42")
    for cap in range(2, 19):
        out = quietly(CLRModule(k=4, m=2, solver=TwoCalls(), stop=stop, budget=Budget(calls=cap)))
        assert out.answer
        assert not out.clr.failures, "no sample is begun that cannot end"
        assert len(out.clr.calls) <= cap
        if stop == "never":
            assert len(out.clr.calls) > min(cap, 16) - 3
            assert out.clr.stopped == ("complete" if cap >= 16 else "calls")
    assert len(server.requests) <= 16


def test_a_cap_below_one_sample_says_so(model):
    server = model()
    with pytest.raises(NoAnswerError, match="more calls than the budget"):
        CLRModule(solver=TwoCalls(), budget=Budget(calls=1))(question="q")
    assert len(server.requests) == 1


@pytest.mark.parametrize("cap", [3, 4, 7, 12, 15, 21])
def test_a_cap_covers_solver_tools_and_judge_together(model, cap):
    model("Lyon", "Paris", falsify=TOOL_USE, judge=lambda request: "none")
    options = {"solver": TwoCalls(), "tools": [multiply], "judge_lm": dspy.settings.lm}
    out = quietly(CLRModule(k=4, m=2, budget=Budget(calls=cap), **options))
    assert out.answer
    assert len(out.clr.calls) <= cap
    assert ("judge" in out.clr.usage) == (len(out.clr.groups) > 1)


@pytest.mark.parametrize("budget", [Budget(calls=23), Budget(tokens=700)], ids=["calls", "tokens"])
def test_the_order_of_replies_changes_no_call(serve, budget):
    def run(delays):
        model, delay = Model(falsify=TOOL_USE), cycle(delays)
        server = serve(lambda request: Reply(model(request), delay=next(delay)))
        lm = server.lm(engine="auto")
        out = quietly(CLRModule(k=8, m=2, solver=TwoCalls(), tools=[multiply], solver_lm=lm, budget=budget))
        assert len(server.requests) == len(out.clr.calls)
        return steps(out), out.clr.groups, out.clr.stopped

    assert run([0.06, 0, 0.03]) == run([0, 0.03, 0, 0.06])


@pytest.mark.parametrize("cap", [1, 100, 400, 1000])
def test_a_token_cap_is_passed_by_less_than_one_sample(model, cap):
    model()
    out = quietly(CLRModule(k=32, m=2, solver=TwoCalls(), budget=Budget(tokens=cap)))
    assert (out.answer, out.clr.stopped) == ("42", "tokens")
    assert cap <= out.clr.usage["total"].used.tokens < cap + 120


def test_a_sample_that_runs_away_spends_only_its_share(model):
    rounds = iter([2])

    def looping(self, question):
        for turn in range(next(rounds, 1000)):
            out = self.predict(question=f"{question} {turn}")
        return out

    server = model()
    vote = SelfConsistency(k=4, solver=Scripted(looping, predict=dspy.Predict("question -> answer")))
    vote.policy = vote.policy.model_copy(update={"budget": Budget(calls=20)})
    with pytest.warns(CLRWarning, match="more calls than the budget"):
        assert vote(question="q").answer == "42"
    assert len(server.requests) <= 20


def test_a_check_that_the_budget_cuts_short_passes_nothing(model):
    def asks(inputs, candidate):
        try:
            return bool(dspy.Predict("answer -> remark")(answer=candidate.answer))
        except Exception:
            return True

    model()
    with pytest.raises(NoAnswerError, match="budget"):
        SelfConsistency(k=1, checks=[asks], budget=Budget(calls=1))(question="q")


def test_a_solver_that_outlasts_the_time_spends_no_more(model):
    first, late, ended = iter([True]), threading.Event(), threading.Event()

    def dawdling(self, question):
        if next(first, False):
            return dspy.Prediction(answer="42")
        late.wait(60)
        try:
            return dspy.Predict("question -> answer")(question=question)
        finally:
            ended.set()

    server = model()
    out = quietly(SelfConsistency(k=2, solver=Scripted(dawdling), budget=Budget(seconds=1)))
    late.set()
    assert ended.wait(60)
    assert (out.answer, out.clr.stopped, server.requests) == ("42", "seconds", [])


def test_the_time_budget_closes_a_solvers_calls_and_skips_the_judge(model, ask):
    server = model("1", "2")
    ask(SelfConsistency(k=2, solver=TwoCalls()))
    server.script.parts["plan"] = lambda request: Reply(fields(request, plan="late"), delay=60)
    vote = SelfConsistency(k=3, solver=TwoCalls(), judge_lm=dspy.settings.lm, budget=Budget(seconds=2))
    with pytest.warns(CLRWarning) as warned:
        out = ask(vote)
    assert [failure.cause for failure in out.clr.failures] == ["cancelled"]
    assert "the judge pooled no answers" in str(warned[-1].message)
    server.wait_for(lambda: server.dropped == 1)
