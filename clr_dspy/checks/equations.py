"""The `arithmetic` check: find a claim's numeric equations, and refute the claim if one is false."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from clr_dspy.checks.comparing import correction
from clr_dspy.checks.context import changes_arithmetic, is_asserted
from clr_dspy.checks.readings import Calculator
from clr_dspy.checks.sides import Equation, find_equations
from clr_dspy.checks.tokens import tokenise
from clr_dspy.records import Candidate, Verdict

MAX_CLAIM = 5_000  # characters; a longer claim is left unchecked
MAX_PROBLEM = 1_000_000  # characters of all inputs; with more, every claim is left unchecked
MAX_EQUATIONS = 40  # computed for one claim


def arithmetic(inputs: Mapping[str, Any], candidate: Candidate) -> list[Verdict]:
    """Refute each claim that asserts a false numeric equation, such as "12 * 7 = 86".

    Every other claim is `unchecked`, as is one that is true on any common reading: rounded, in other
    units, or in a problem about modular arithmetic, other bases or operators of its own.
    """
    reasons = [_objection(claim.text) for claim in candidate.claims]
    problem = [getattr(inputs, "instructions", ""), *inputs.values()]
    if any(reasons) and not _is_ordinary("\n".join(map(str, problem))):
        return [Verdict(status="unchecked") for _ in reasons]
    return [
        Verdict(status="refuted", reason=reason, source="arithmetic")
        if reason
        else Verdict(status="unchecked")
        for reason in reasons
    ]


def _objection(claim: str) -> str | None:
    for equation, reason in _false_equations(claim):
        if is_asserted(equation) and not changes_arithmetic(claim):
            return reason
    return None


@lru_cache(maxsize=8)  # all K solutions ask about the same problem
def _is_ordinary(problem: str) -> bool:
    """Whether the usual arithmetic applies. It does not in a puzzle that starts from "2 + 3 = 10"."""
    return (
        len(problem) <= MAX_PROBLEM and not changes_arithmetic(problem) and not any(_false_equations(problem))
    )


def _false_equations(text: str) -> Iterator[tuple[Equation, str]]:
    if len(text) > MAX_CLAIM:
        return
    calculator = Calculator()  # one budget of work for the whole text
    for equation in islice(find_equations(tokenise(text)), MAX_EQUATIONS):
        if reason := correction(equation, calculator):
            yield equation, reason
