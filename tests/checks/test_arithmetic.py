import pickle
import re
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clr_dspy import checks
from clr_dspy.checks import arithmetic
from clr_dspy.records import Candidate, Verdict

SILENT = Verdict(status="unchecked")


def verdict(claim, **inputs):
    [only] = arithmetic(inputs, Candidate(answer="", claims=[claim]))
    return only


def claims(name):
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    return [re.sub(r"\\n(?=[ \d])", "\n", line) for line in lines if not line.startswith("# ")]


def test_each_claim_gets_a_verdict():
    candidate = Candidate(answer="86", claims=["There are 12 boxes.", "12 * 7 = 86", "12 * 7 = 84"])
    refuted = Verdict(status="refuted", reason="12 * 7 is 84, not 86", source="arithmetic")
    assert arithmetic({"question": "How many eggs?"}, candidate) == [SILENT, refuted, SILENT]
    assert arithmetic({}, Candidate(answer="86")) == []


def test_the_package_lists_its_checks_and_they_pickle():
    assert checks.__all__ == ["arithmetic"]
    assert pickle.loads(pickle.dumps(checks.arithmetic)) is arithmetic


def test_false_claims_are_refuted():
    assert [claim for claim in claims("false_claims.txt") if verdict(claim).status != "refuted"] == []


def test_claims_that_may_be_true_are_left_alone():
    assert [claim for claim in claims("true_claims.txt") if verdict(claim) != SILENT] == []


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ("86 = 12 * 7", "12 * 7 is 84, not 86"),
        ("He pays $1.25 * 3 = $4.75.", "1.25 * 3 is 3.75, not 4.75"),
        ("1/2 + 1/3 = 2/5", "1/2 + 1/3 is 5/6, not 2/5"),
        ("3 * 4 = 6 + 7", "3 * 4 is 12, but 6 + 7 is 13"),
        ("30/120 = 35%", "30/120 is 25%, not 35%"),
        ("20% + 30% = 60%", "20% + 30% is 50%, not 60%"),
        ("sqrt(2) = 1.7", "sqrt(2) is about 1.414213562, not 1.7"),
        ("10^5000 = 7", "10^5000 is about 1.000000000e+5000, not 7"),
    ],
)
def test_the_reason_gives_the_right_value(claim, reason):
    assert verdict(claim).reason == reason


@pytest.mark.parametrize(
    "problem",
    [
        "Work modulo 11.",
        r"Find $7 \cdot 8 \pmod{11}$.",
        "What is the remainder when 7 * 8 is divided by 11?",
        "What is the units digit of the product?",
        r"Compute in $\mathbb{Z}/11\mathbb{Z}$.",
        "Multiply in the field with 11 elements.",
        "All numbers are in base nine.",
        "Encrypt 7 with RSA.",
        "Estimate the product.",
        "Find $7_9 \\times 8_9$.",
        "Let a * b = ab - 55.",
        "Define $x * y$ as the number of letters they share.",
        "The operation * is defined by the table below.",
        "If '*' means subtraction, find the value.",
        "If 2 * 3 = 10 and 4 * 5 = 3, what comes next?",
        ["Some context.", {"rule": "Arithmetic is mod 11."}],
    ],
)
def test_the_problem_can_change_what_is_true(problem):
    assert verdict("7 * 8 = 1", question=problem) == SILENT


@pytest.mark.parametrize(
    "problem",
    [
        "A model train has 7 cars of 8 seats.",
        "She gives the remainder to Tom. How many has he?",
        "A triangle has a base of 7 and a height of 16.",
        "Given x + y = 15 and x * y = 56, find x.",
        "Given that 2 * 3 = 6, find 7 * 8.",
        None,
    ],
)
def test_an_ordinary_problem_changes_nothing(problem):
    assert verdict("7 * 8 = 1", question=problem).status == "refuted"


@pytest.mark.parametrize(
    "claim",
    [
        "9^9^9^9 = 1",
        "99999999! = 1",
        "1e999999999 + 1 = 2",
        r"\binom{10^{40}}{10^{20}} = 1",
        "(" * 70 + "1 + 1" + ")" * 70 + " = 3",
        "(" * 2000 + "1 + 1" + ")" * 2000 + " = 3",
        "9" * 4500 + " + 1 = 2",
        "1 + " * 250_000 + "1 = 2",
        "__import__('sys').exit(1) + 1 = 3",
    ],
    ids=lambda claim: claim[:20],
)
def test_what_is_past_a_limit_is_left_alone(claim):
    assert verdict(claim) == SILENT


def combine(parts):
    (left, a), sign, (right, b) = parts
    return f"({left} {sign} {right})", {"+": a + b, "-": a - b, "*": a * b}[sign]


EXPRESSIONS = st.recursive(
    st.integers(-99, 99).map(lambda number: (str(number), Fraction(number))),
    lambda inner: st.tuples(inner, st.sampled_from("+-*"), inner).map(combine),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None)
@given(EXPRESSIONS, EXPRESSIONS)
def test_a_sum_is_refuted_only_when_wrong(first, second):
    text, value = combine((first, "+", second))
    assert verdict(f"So {text} = {value}.") == SILENT
    assert verdict(f"So {text} = {value + (1 if (value + 1) % 10 else 2)}.").status == "refuted"


PIECES = [
    *"0127 =+-*/^()[]{}!%$.,:x\n",
    " = ",
    "1.5",
    "e9",
    r"\frac",
    r"\sqrt",
    " hours",
    " of ",
    "π",
    "²",
    "٣",
]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8), st.lists(st.sampled_from(PIECES), max_size=8))
def test_any_text_gets_a_verdict(left, right):
    assert verdict("".join([*left, "2 = 3", *right])).status in ("refuted", "unchecked")


def test_work_on_one_claim_is_capped_and_running_out_refutes_nothing():
    rounded = "+".join(["1.23"] * 70) + " = 99"  # each decimal costs another computation of the whole side
    assert verdict("12 * 7 = 86; " + rounded).status == "refuted"
    assert verdict(rounded + "; 12 * 7 = 86") == SILENT
