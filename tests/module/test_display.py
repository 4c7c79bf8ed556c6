import subprocess
import sys

import clr_dspy
from clr_dspy import CLRModule
from tests.support.server import claims, in_turn, solution

MARKUP = "<script>\x1b[2J"


def test_a_printed_result_is_one_short_line(serve):
    solves = [solution(f"{number} {'long ' * 99}", claims(5), "Working. " * 999) for number in range(32)]
    out = CLRModule(solver_lm=serve(in_turn(*solves)).lm(engine="auto"))(question="q")
    assert str(out.clr).endswith("; 29 more | confidence 0.03, tie, calls 64, tokens 1,920)")
    assert len(str(out.clr)) < 400
    assert len(str(out)) < 1000


def test_the_table_tells_the_fates_of_claims_apart_and_keeps_text_as_text(serve):
    def check(inputs, candidate):
        return candidate.answer != "41" and ["false" not in claim.text for claim in candidate.claims]

    lm = serve(in_turn(solution("41", claims(2)), solution(f"x {MARKUP}", claims(2, 1)))).lm(engine="auto")
    result = CLRModule(k=2, m=2, solver_lm=lm, checks=[check], falsifier_lm=False)(question="q").clr
    table = result._repr_html_()
    assert "<td>0.25</td><td>1</td><td>1 checks only, 1 refuted</td>" in table
    assert "<td>0</td><td>1 (1 rejected)</td><td>2 rejected</td>" in table
    assert "checks only" in repr(result)
    assert "<script" not in table
    assert "\x1b" not in table + repr(result)


def test_what_users_catch_or_name_is_exported():
    errors = {name for name, value in vars(clr_dspy.errors).items() if isinstance(value, type)}
    assert errors | {"Policy", "Budget", "Verdict", "Claim", "Call", "Spend"} <= set(clr_dspy.__all__)
    code = "from clr_dspy import *; from clr_dspy.checks import arithmetic; print(Verifier.__name__)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "Verifier\n"
