"""What an evaluation would still have to do, worked out with no call."""

import os
from pathlib import Path

import dspy

from clr_dspy.evals.cases import Source, cases_of
from clr_dspy.evals.earlier import Earlier
from clr_dspy.evals.identity import identity_of, require_same_run
from clr_dspy.evals.log import LoggedTrial, RunLog
from clr_dspy.evals.log_format import LOG_NAME, Arm
from clr_dspy.evals.program import Metric, Program
from clr_dspy.evals.released import with_logged_problems, with_logged_prompts
from clr_dspy.evals.samples import samples_of
from clr_dspy.evals.scoring import policies, score_arm
from clr_dspy.records import Record


class Projection(Record):
    """The most solves and checks that a run still needs; stopping rules and the reply cache can only lower them.

    Each is one call. With `at_least`, some may be several, or the program may make calls of its own.
    """

    problems: int
    trials: int
    solves: int
    checks: int
    plain_solves: int
    calls: int
    at_least: bool = False


def project(
    data: Source,
    out: str | os.PathLike[str] | None,
    clr: dspy.Module,
    *,
    metric: Metric | None = None,
    repeats: int = 1,
    baseline: bool = True,
    reuse: str | os.PathLike[str] | None = None,
) -> Projection:
    """Takes the arguments of `evaluate`. Calls no model and writes nothing."""
    program = Program(clr, metric)
    cases, plan = cases_of(data, program), program.plan(repeats, baseline)
    earlier = Earlier(reuse, identity_of(program), [case.line for case in cases]) if reuse else None
    log = RunLog(out) if out and (Path(out) / LOG_NAME).exists() else None
    if log:
        program, cases = with_logged_prompts(log, program), with_logged_problems(log, cases)
        require_same_run(log, identity_of(program), [case.line for case in cases])
    solves: dict[Arm, int] = {"clr": 0, "plain": 0}
    checks = 0
    for case in cases:
        for repeat in range(repeats):
            known = log is not None and case.line.id in log.problems
            logged = log.trial(case.line.id, repeat) if log and known else LoggedTrial(case.line, repeat)
            reused = (
                [line for line in earlier.calls(case.line, repeat) if earlier.keeps(line, program)]
                if earlier
                else []
            )
            paid = {(line.arm, line.call.stage, line.call.index) for line in [*logged.calls, *reused]}
            for arm, policy in policies(plan).items():
                if known and score_arm(logged, plan, arm):
                    continue
                indexes = range(len(case.inputs["solutions"]) if plan.kind == "solutions" else policy.k)
                solves[arm] += sum((arm, "solve", index) not in paid for index in indexes)
                if arm == "clr" and "falsify" in program.first.roles():
                    drawn = samples_of(logged, arm, plan.code)
                    claimless = {
                        i for i, sample in enumerate(drawn) if not (sample.solved and sample.solved.claims)
                    }
                    checks += sum((arm, "falsify", i) not in paid and i not in claimless for i in indexes)
    first = program.first
    return Projection(
        problems=len(cases),
        trials=len(cases) * repeats,
        solves=solves["clr"],
        checks=checks,
        plain_solves=solves["plain"],
        calls=sum(solves.values()) + checks,
        at_least=plan.kind == "program" or bool("solver" in vars(first) or first.tools or first.judge_lms),
    )
