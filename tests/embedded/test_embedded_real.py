"""A real model, downloaded by name and converted. It is too small to be right; it must be readable."""

import asyncio
from pathlib import Path

import dspy
import pytest
from dspy.lm15 import Config, Message, Request

from clr_dspy import CLRModule, SelfConsistency, Verifier
from clr_dspy.embedded import embedded_lm, process

pytestmark = pytest.mark.real_model
# With no example for the falsifier, as in today's `small`, a model of this size rambles until it is cut off.
WITH_EXAMPLES = Path(__file__).parent / "small_v1.toml"


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    notices = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLR_DSPY_MODELS", str(tmp_path_factory.mktemp("models")))
        patch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        patch.setenv("CLR_DSPY_SLOTS", "4")
        lm = embedded_lm("HuggingFaceTB/SmolLM2-135M-Instruct", notify=notices.append, cache=False)
        lm("Hello", max_tokens=1)
        assert notices[-1] == "Converting: 100%"
        yield lm
        process.stop_all()


def test_the_converted_model_knows_a_fact(lm):
    assert "Paris" in lm("What is the capital of France?", temperature=0, max_tokens=12)[0]


def test_samples_differ_unless_seeded(lm):
    def sample(**seed):
        return lm("Invent a story.", temperature=1.5, max_tokens=10, **seed)

    assert sample() != sample()
    assert sample(seed=1) == sample(seed=1)


def test_a_prompt_beyond_the_context_is_that_error(lm):
    with pytest.raises(dspy.ContextWindowExceededError):
        lm("word " * 5000)


def test_slots_share_a_prompt_that_one_of_them_has_read(lm):
    messages = (Message.user("Count up from one."),)
    request = Request(model=lm.model, system="Be brief.", messages=messages, config=Config(max_tokens=4))

    async def ask():
        return await asyncio.gather(*(lm.acall(request) for _ in range(4)))

    usages = [response.usage for response in asyncio.run(ask())]
    unread = sorted(usage.input_tokens - usage.cache_read_tokens for usage in usages)
    assert unread[:3] == [1, 1, 1]
    assert unread[3] > 10


def test_clr_gets_claims_and_verdicts_and_each_prompt_prefix_is_read_once(lm):
    lm = lm.copy(temperature=0.3, seed=1, max_tokens=200)
    clr = CLRModule(k=2, m=2, template=WITH_EXAMPLES)
    with dspy.context(lm=lm):
        out = clr(question="Ann has 3 bags of 4 apples. How many apples does she have?")
        SelfConsistency(k=1, template=WITH_EXAMPLES)(question="What is 2 + 2?")
        lm.history.clear()
        CLRModule(k=1, m=2, template=WITH_EXAMPLES)(question="Bo has 5 pens and buys 2. How many has he now?")
    assert out.answer
    assert {len(candidate.claims) for candidate in out.clr.candidates} == {2}
    statuses = [{verdict.status for verdict in candidate.verdicts} for candidate in out.clr.candidates]
    assert any(found and found <= {"valid", "refuted"} for found in statuses)
    assert len(lm.history) == 2
    for call in lm.history:
        assert call["usage"]["prompt_tokens_details"]["cached_tokens"] > 0.7 * call["usage"]["prompt_tokens"]


@pytest.mark.filterwarnings("ignore::clr_dspy.CLRWarning")
def test_the_small_templates_falsifier_starts_with_its_own_working(lm):
    verifier = Verifier(template="small", falsifier_lm=lm.copy(max_tokens=12))
    out = verifier(question="What is 2 + 2?", claims=["2 + 2 = 5"])
    assert out.clr.calls[0].reply.startswith("<analysis>\n- ")
