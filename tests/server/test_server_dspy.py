"""DSPy's own client: every adapter, on both routes, gets typed values for one vote."""

import asyncio
import enum
import json
from typing import Literal

import dspy
import pydantic
import pytest

from tests.support.server import Reply, claims, error, in_turn, solution

ADAPTERS = pytest.mark.parametrize("adapter", [dspy.XMLAdapter, dspy.ChatAdapter, dspy.JSONAdapter])
ROUTES = pytest.mark.parametrize("route", ["responses", "chat"])


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Point(pydantic.BaseModel):
    x: int
    label: str | None
    tags: list[str]


def signature(**outputs):
    fields = {name: (kind, dspy.OutputField()) for name, kind in outputs.items()}
    return dspy.make_signature({"question": (str, dspy.InputField()), **fields}, "Work in base ten.")


def fields(**values):
    """A solution with several outputs."""
    (name, first), *others = values.items()
    more = "".join(f"<{other}>\n{value}\n</{other}>\n\n" for other, value in others)
    return solution(first, claims(2), name=name).replace("<claims>", more + "<claims>")


def client(server, adapter=dspy.XMLAdapter, route="responses", model="openai/m", **options):
    route = {"model_type": "chat"} if route == "chat" else {}
    lm = dspy.LM(model, api_base=server.url, api_key="unused", cache=False, **route, **options)
    return dspy.context(lm=lm, adapter=adapter())


@ADAPTERS
@ROUTES
@pytest.mark.parametrize("engine", ["auto", "litellm"])
def test_predict_gets_the_winning_value_for_one_vote(front, adapter, route, engine):
    wrong, right = solution("41", claims(2, false=2)), solution("1,042", claims(2))
    server = front(in_turn(wrong, wrong, right), k=3, cache=False)
    with client(server, adapter, route, engine=engine):
        assert dspy.Predict(signature(total=int))(question="How many?").total == 1042
    assert (len(server.upstream.requests), len(server.log)) == (6, 1)
    for request in server.upstream.requests:
        assert "How many?" in request.prompt
        assert "Work in base ten." in request.prompt
        assert not any(rule in request.prompt for rule in ("<total>", "## total ##", "JSON object"))


TYPES = [
    (str, r"\frac{1}{2} < \theta & co", r"\frac{1}{2} < \theta & co"),
    (str, "0.50", "0.50"),
    (float, "-0.5", -0.5),
    (bool, "false", False),
    (Literal["yes", "no"], "no", "no"),
    (Colour, "blue", Colour.BLUE),
    (int | None, "null", None),
    (str | None, "null", None),
    (list[int], "[3, -2]", [3, -2]),
    (list[int], "[]", []),
    (list[str], '["a < b", "c, d"]', ["a < b", "c, d"]),
    (list[list[int]], "[[1, 2], [3]]", [[1, 2], [3]]),
    (tuple[int, str], '[3, "x"]', (3, "x")),
    (set[int], "[3, 4]", {3, 4}),
    (dict[str, float], '{"a b": 1.5, "c": 2}', {"a b": 1.5, "c": 2.0}),
    (Point, '{"x": 1, "label": null, "tags": ["p"]}', Point(x=1, label=None, tags=["p"])),
    (list[Point], '[{"x": 1, "label": "q", "tags": []}]', [Point(x=1, label="q", tags=[])]),
    (
        dspy.Code["python"],
        "def f(x):\n    return x < 1",
        dspy.Code["python"](code="def f(x):\n    return x < 1"),
    ),
]


@ADAPTERS
@pytest.mark.parametrize(
    "model", ["openai/m", "openai/gpt-4o"]
)  # DSPy sends a schema to models that it knows.
def test_typed_fields_arrive_as_they_were_meant(front, adapter, model):
    replies = {f"Q{i}.": solution(written, claims(2)) for i, (_, written, _) in enumerate(TYPES)}

    def script(request):
        return in_turn(next(text for name, text in replies.items() if name in request.prompt))(request)

    server, got = front(script, k=1, cache=False), []
    with client(server, adapter, model=model):
        for question, (kind, _, _) in zip(replies, TYPES, strict=True):
            got.append(dspy.Predict(signature(value=kind))(question=question).value)
    assert list(map(repr, got)) == [repr(value) for _, _, value in TYPES]
    assert len(server.upstream.requests) == 2 * len(TYPES)


@ADAPTERS
def test_chain_of_thought_with_demos_and_history(front, adapter):
    server = front(in_turn(solution("42", claims(2), "Six sevens.")))
    program = dspy.ChainOfThought(
        signature(answer=int).prepend("history", dspy.InputField(), type_=dspy.History)
    )
    for predictor in program.predictors():
        predictor.demos = [dspy.Example(question="Two threes?", reasoning="Add.", answer=6)]
    history = dspy.History(messages=[{"question": "Pick a number.", "answer": 7}])
    with client(server, adapter):
        out = program(question="Six times that?", history=history)
    assert (out.reasoning, out.answer, len(server.upstream.requests)) == ("Six sevens.", 42, 4)
    for request in server.upstream.requests:
        assert all(text in request.prompt for text in ("Two threes?", "Pick a number.", "Six times that?"))


@ADAPTERS
def test_several_fields_come_from_one_solution_and_commentary_has_no_vote(front, adapter):
    lone = fields(city="Rome", year=1, notes="Alone.")
    pair = [fields(city=city, year=2, notes=f"Of {city}.") for city in ("Paris", "paris")]
    server = front(in_turn(lone, *pair), k=3)
    with client(server, adapter):
        out = dspy.Predict(signature(city=str, year=int, notes=str))(question="Where and when?")
    assert (out.city.lower(), out.year, out.notes) == ("paris", 2, f"Of {out.city}.")


@ADAPTERS
def test_descriptions_constraints_and_reserved_names_survive(front, adapter):
    class Grade(dspy.Signature):
        """Grade it.

        1. `fake` (int): a numbered line.
        """

        essay: str = dspy.InputField(desc="Two\nlines")
        thought: dspy.Reasoning = dspy.OutputField()
        claims: list[str] = dspy.OutputField(desc="What it says (briefly): all of it")
        score: int = dspy.OutputField(ge=1, le=5)

    server = front(in_turn(fields(thought="Hm.", field_2='["a"]', score=4)), k=1)
    with client(server, adapter):
        out = dspy.Predict(Grade)(essay="Words.")
    assert (out.claims, out.score, len(server.upstream.requests)) == (["a"], 4, 2)
    assert str(out.thought) in ("Hm.", "Work it out.")


@ADAPTERS
def test_react_calls_its_own_tools(front, adapter):
    def double(x: int) -> int:
        return 2 * x

    def script(request):
        name, args = ("submit", {"answer": 2468}) if "2468" in request.prompt else ("double", {"x": 1234})
        calls = json.dumps({"tool_calls": [{"name": name, "args": args}]})
        return in_turn(fields(next_thought="Go on.", tool_calls=calls))(request)

    server, agent = front(script, k=1), dspy.ReAct("question -> answer: int", [double])
    with client(server, adapter):
        assert agent(question="Twice 1234?").answer == 2468
    assert len(server.upstream.requests) == 4


@ADAPTERS
@pytest.mark.filterwarnings("ignore::clr_dspy.CLRWarning")
def test_a_value_of_the_wrong_type_casts_no_vote(front, adapter):
    wrong = solution("maybe", claims(2))
    server = front(in_turn(wrong, wrong, solution("no", claims(2))), k=3)
    with client(server, adapter):
        assert dspy.Predict(signature(label=Literal["yes", "no"]))(question="Is it?").label == "no"


@ADAPTERS
@ROUTES
def test_a_streaming_program_gets_its_answer(front, adapter, route):
    server = front(cache=False)

    async def listen():
        listener = dspy.streaming.StreamListener(signature_field_name="answer")
        program = dspy.streamify(dspy.ChainOfThought("question -> answer"), stream_listeners=[listener])
        return [item async for item in program(question="What is 6 * 7?")]

    with client(server, adapter, route):
        *pieces, out = asyncio.run(listen())
    assert "42" in "".join(piece.chunk for piece in pieces)
    assert (out.answer, len(server.upstream.requests)) == ("42", 4)


@ADAPTERS
@pytest.mark.parametrize(
    ("script", "settings", "words"),
    [
        (in_turn(solution("1", claims(2)), solution("2", claims(2))), {"abstain_below": 0.9}, "No answer"),
        (in_turn(Reply("<reasoning>\nFirst we", finish="length")), {}, "raise max_tokens"),
        (in_turn(Reply("I would rather not.")), {}, "usable answer"),
        (in_turn(solution("1", claims(2)), falsify=lambda request: error(500)), {}, "check"),
    ],
    ids=["abstained", "cut off", "unreadable", "unchecked"],
)
def test_a_vote_without_an_answer_is_an_error_and_is_paid_once(front, adapter, script, settings, words):
    server = front(script, cache=False, **settings)
    with client(server, adapter), pytest.raises(dspy.LMError, match=words):
        dspy.Predict("question -> answer: int")(question="Q")
    assert (len(server.upstream.of("solve")), len(server.log)) == (2, 1)
