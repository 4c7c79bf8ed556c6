"""The paper's experiment as one resumable function."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import dspy

from clr_dspy.calls.loop import run_sync
from clr_dspy.datasets import Problem, load_problems
from clr_dspy.errors import ConfigError, DataError
from clr_dspy.evals.figures import Figures, figures_of
from clr_dspy.evals.identity import identity_of, require_same_run
from clr_dspy.evals.log import LoggedTrial, RunLog
from clr_dspy.evals.log_format import LOG_NAME, Arm, HeaderLine, PlanLine, ProblemLine
from clr_dspy.evals.log_writer import open_run
from clr_dspy.evals.runner import Progress, Runner, Samplers
from clr_dspy.evals.scoring import policies, score
from clr_dspy.module import CLRModule
from clr_dspy.module.base import require_prices
from clr_dspy.planning import Budget
from clr_dspy.records import Record
from clr_dspy.stages.steps import Sampler

DEFAULT_CONCURRENCY = 64

Data = str | os.PathLike[str] | Sequence[Problem]


class Projection(Record):
    """The most calls that a run still needs; stopping rules and the reply cache can only lower them."""

    problems: int
    trials: int
    solves: int
    checks: int
    plain_solves: int
    calls: int


def evaluate(
    data: Data,
    out: str | os.PathLike[str],
    clr: CLRModule | None = None,
    *,
    repeats: int = 1,
    baseline: bool = True,
    concurrency: int = DEFAULT_CONCURRENCY,
    cap: Budget | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    samplers: Samplers | None = None,
) -> Figures:
    """Run CLR and its baseline on every problem, log every call in the folder `out`, and return the figures.

    Calling it again resumes the run, or extends it to more problems, repeats or a larger K. `cap` limits the
    whole log's calls, tokens and dollars, and this start's seconds. `samplers` makes the calls somewhere else.
    """
    clr, cap = clr or CLRModule(), cap or Budget()
    problems, plan = _prepare(data, clr, repeats, baseline)
    if concurrency < 1:
        raise ConfigError("concurrency must be at least 1")
    local = local_samplers(clr)
    local("clr", problems[0].question, 0)  # Raises and warns here, before anything is written.
    if cap.dollars is not None:
        require_prices([lm for role in clr.roles().values() for lm in role.lms])

    identity = identity_of(clr)
    with open_run(Path(out)) as log:
        require_same_run(log, identity, problems)
        if log.header is None:
            log.append(HeaderLine(identity=identity))
        if log.plan != plan:
            log.append(plan)
        for problem in problems:
            if problem.id not in log.problems:
                log.append(_line(problem))
        runner = Runner(log, plan, samplers or local, concurrency, cap, on_progress)
        with dspy.context(max_trace_size=0):
            run_sync(runner.run([problem.id for problem in problems]))
        if runner.error:
            raise runner.error
        figures = figures_of(log)
    notes, halted = list(figures.notes), runner.halted
    if others := len(log.problems) - len(problems):
        notes.append(
            f"The counts and figures include the log's other problems ({others}), which this start left alone."
        )
    if runner.last_outage and figures.pending:
        notes.append(f"Calls failed, the last with: {runner.last_outage}")
        halted = halted or "outage"
    return figures.model_copy(update={"halted": halted if figures.pending else None, "notes": notes})


def project(
    data: Data, out: str | os.PathLike[str] | None, clr: CLRModule, *, repeats: int = 1, baseline: bool = True
) -> Projection:
    """What `evaluate` would still have to do. Calls no model and writes nothing."""
    problems, plan = _prepare(data, clr, repeats, baseline)
    log = RunLog(out) if out and (Path(out) / LOG_NAME).exists() else None
    if log:
        require_same_run(log, identity_of(clr), problems)
    solves: dict[Arm, int] = {"clr": 0, "plain": 0}
    checks = 0
    for problem in problems:
        for repeat in range(repeats):
            known = log is not None and problem.id in log.problems
            trial = (
                log.trial(problem.id, repeat) if log and known else LoggedTrial(_line(problem), repeat, {})
            )
            if known and score(trial, plan):
                continue
            for arm, policy in policies(plan).items():
                solves[arm] += sum((arm, "solve", i) not in trial.steps for i in range(policy.k))
            checks += sum(_may_need_check(trial, i) for i in range(clr.k))
    return Projection(
        problems=len(problems),
        trials=len(problems) * repeats,
        solves=solves["clr"],
        checks=checks,
        plain_solves=solves["plain"],
        calls=sum(solves.values()) + checks,
    )


def local_samplers(clr: CLRModule) -> Samplers:
    modules = {"clr": clr, "plain": clr.baseline()}
    name = _question_field(clr)

    def sampler(arm: Arm, question: str, repeat: int) -> Sampler:
        # The first repeat shares its cached samples with ordinary calls of the module.
        return modules[arm].sampler(
            {name: question, "config": {"rollout_id": f"repeat-{repeat}"} if repeat else {}}
        )

    return sampler


def _prepare(data: Data, clr: CLRModule, repeats: int, baseline: bool) -> tuple[Sequence[Problem], PlanLine]:
    if clr.key or clr.aggregate or clr.policy.budget.seconds:
        raise ConfigError(
            "figures come from the log alone, so an evaluation cannot use a key, an aggregator "
            "or a time budget per question"
        )
    if repeats < 1:
        raise ConfigError("repeats must be at least 1")
    problems = load_problems(data) if isinstance(data, str | os.PathLike) else list(map(_as_text, data))
    if not problems or len({problem.id for problem in problems}) < len(problems):
        raise DataError("an evaluation needs at least one problem, and a different id for each")
    return problems, PlanLine(policy=clr.policy, repeats=repeats, baseline=baseline)


def _as_text(problem: Problem) -> Problem:
    """The problem as the log will hold it. A number may stand for text, as in a file."""
    parts = {"id": problem.id, "question": problem.question, "gold": problem.gold}
    for name, value in parts.items():
        if not isinstance(value, str | int | float) or value != value or not str(value).strip():
            raise DataError(f"problem {problem.id!r} needs text as its {name}, not {value!r}")
        if str(value) != str(value).encode(errors="replace").decode():
            raise DataError(f"the {name} of problem {problem.id!r} holds half of a Unicode surrogate pair")
    return Problem(str(problem.id), str(problem.question), str(problem.gold))


def _question_field(clr: CLRModule) -> str:
    fields = clr.solve.signature.input_fields
    required: list[str] = [name for name, field in fields.items() if field.is_required()]
    if len(required) != 1 or len(clr.vote_on) != 1:
        raise ConfigError("an evaluation needs a signature with one required input and one output to vote on")
    return required[0]


def _line(problem: Problem) -> ProblemLine:
    return ProblemLine(id=problem.id, question=problem.question, gold=problem.gold)


def _may_need_check(trial: LoggedTrial, index: int) -> bool:
    solve = trial.steps.get(("clr", "solve", index))
    has_claims = solve is None or bool(solve.candidate and solve.candidate.claims)
    return has_claims and ("clr", "falsify", index) not in trial.steps
