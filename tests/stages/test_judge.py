import pytest

from clr_dspy import CLRModule, CLRWarning, ConfigError, SelfConsistency, Verifier
from tests.stages.world import TwoCalls, fields
from tests.support.server import Reply, error

ANSWERS = ("Lyon", "Lyon", "Paris", "the French capital", "the city of light")


def pooling(request):
    lines = request.field("given_answers").splitlines()
    same = [line.partition(".")[0] for line in lines if "Lyon" not in line]
    return fields(request, same_meaning=", ".join(same))


@pytest.mark.parametrize(
    "build",
    [
        lambda lm: CLRModule(k=5, m=2, judge_lm=lm),
        lambda lm: SelfConsistency(k=5, solver=TwoCalls(), judge_lm=lm),
        lambda lm: CLRModule(k=5, judge_lm=lm).baseline(),
    ],
)
def test_one_call_pools_answers_that_mean_the_same(model, serve, ask, build):
    model(*ANSWERS)
    judge = serve(pooling)
    module = build(judge.lm(engine="auto"))
    out = ask(module)
    assert [group.votes * 5 // module.k for group in out.clr.groups] == [3, 2]
    assert (out.answer in ANSWERS[2:], out.clr.overturned) == (True, False)
    assert (out.clr.calls[-1].stage, out.clr.usage["judge"].billed.calls) == ("judge", 1)
    assert ask(module).clr.groups == out.clr.groups
    assert [len(request.field("given_answers").splitlines()) for request in judge.requests] == [4]


def test_the_verifier_takes_a_judge_who_sees_indentation(model, serve):
    model()
    judge = serve(pooling)
    given = [{"answer": answer, "claims": ["true"]} for answer in (*ANSWERS, "if a:\n    b")]
    assert Verifier(m=1, judge_lm=judge.lm(engine="auto"))(question="q", solutions=given).answer == "Paris"
    assert r'5. "if a:\n    b"' in judge.requests[0].prompt


def test_one_answer_needs_no_judge(model, serve):
    model()
    judge = serve(pooling)
    SelfConsistency(k=3, judge_lm=judge.lm(engine="auto"))(question="q")
    assert not judge.requests


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(500), "outage"),
        (error(401), "outage"),
        (Reply("<same_meaning>\n2, 3", finish="length"), "truncated"),
        ("2, 9", "unreadable"),
        ("1, 2\n2, 3", "unreadable"),
        ("Answers 2 and 3 differ.", "unreadable"),
    ],
)
def test_if_the_judge_fails_the_groups_stand(model, serve, reply, cause):
    model(*ANSWERS)
    lm = serve(lambda request: reply).lm(engine="auto", num_retries=0)
    with pytest.warns(CLRWarning, match="the judge pooled no answers"):
        out = SelfConsistency(k=5, judge_lm=lm)(question="q")
    assert (out.answer, len(out.clr.groups)) == ("Lyon", 4)
    assert [(failure.stage, failure.cause) for failure in out.clr.failures] == [("judge", cause)]


@pytest.mark.parametrize("options", [{"stop": "adaptive"}, {"aggregate": list}])
def test_a_judge_needs_the_whole_vote(serve, options):
    with pytest.raises(ConfigError, match="judge"):
        CLRModule(judge_lm=serve().lm(), **options)
