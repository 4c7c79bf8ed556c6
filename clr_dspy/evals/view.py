"""A run as the report and `compare` see it. They know nothing else about the log."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from clr_dspy.answers import matches_gold
from clr_dspy.evals.figures import Figures, figures_of, majority_of, outcome_of
from clr_dspy.evals.log import LoggedTrial, RunLog, Sample
from clr_dspy.evals.replay import Replayed, Trial, replay_trial
from clr_dspy.evals.scoring import Scored, is_full, plan_of, score, used_by
from clr_dspy.evals.totals import Outcome
from clr_dspy.planning import Policy
from clr_dspy.records import BY_MODEL, Candidate, Failure, Step, Verdict
from clr_dspy.voting import ballot_of, count


@dataclass(frozen=True)
class Solution:
    """A candidate with its text, and the weight that it had in the vote."""

    candidate: Candidate
    text: str
    weight: float
    estimated: bool  # It got no verdicts, so its weight is an estimate.


@dataclass(frozen=True)
class Answer:
    """A group of equivalent answers, heaviest solution first. `right` is None if it cannot be graded."""

    text: str
    weight: float
    right: bool | None
    solutions: Sequence[Solution]


@dataclass(frozen=True)
class Vote:
    """What one CLR module decided. The winning answer comes first."""

    answers: Sequence[Answer]
    confidence: float
    abstained: bool = False
    stopped: str = "complete"
    failures: Sequence[Failure] = ()

    @property
    def tie(self) -> bool:
        return len(self.answers) > 1 and self.answers[0].weight == self.answers[1].weight


@dataclass(frozen=True)
class Prediction:
    """What one way of answering gave, None if nothing, and how it did."""

    text: str | None
    outcome: Outcome


@dataclass(frozen=True)
class TrialView:
    """A finished trial. `majority` is a plain vote over CLR's own solutions.

    `curves` has the mean outcomes at growing K of the methods "clr", "cons_k" and "cons_2k".
    """

    id: str
    repeat: int
    problem: str
    gold: str | None
    clr: Prediction
    baseline: Prediction | None = None
    majority: Prediction | None = None
    votes: Sequence[Vote] = ()
    curves: dict[str, list[Outcome]] = field(default_factory=dict)


class RunView:
    """`path` is the log's; `solvers` and `falsifiers` are the names of the models."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._log = RunLog(run)
        self.path = self._log.path
        identity = self._log.header.identity if self._log.header else {}
        self.solvers, self.falsifiers = (
            [lm["model"] for lm in identity.get(role, [])] for role in ("solver", "falsifier")
        )

    @property
    def estimated(self) -> bool:
        """Whether any call's tokens are an estimate."""
        return self._log.usage.used.estimated

    @cached_property
    def figures(self) -> Figures:
        return figures_of(self._log)

    def trials(self, *, curves: bool = False) -> Iterator[TrialView]:
        """The finished trials, one at a time, with a problem's repeats together. Curves are slow to work out."""
        plan = plan_of(self._log)
        for logged in self._log.trials():
            if scored := score(logged, plan):
                yield _view(logged, scored, plan.policy, curves and is_full(plan.policy))


def _view(logged: LoggedTrial, scored: Scored, policy: Policy, curves: bool) -> TrialView:
    vote, baseline, gold = scored.votes["clr"], scored.votes.get("plain"), logged.problem.gold
    methods = {"clr": (scored.trials["clr"], policy.m), "cons_k": (scored.trials["clr"], 0)}
    if baseline:
        methods["cons_2k"] = scored.trials["plain"], 0
    return TrialView(
        id=scored.id,
        repeat=scored.repeat,
        problem=logged.problem.question,
        gold=gold,
        clr=_prediction(vote),
        baseline=_prediction(baseline) if baseline else None,
        majority=_prediction(majority_of(scored, "clr")),
        votes=[_vote(vote, used_by(vote, logged.samples("clr")), policy, gold)],
        curves={name: _curve(trial, policy, m) for name, (trial, m) in methods.items() if curves},
    )


def _prediction(vote: Replayed) -> Prediction:
    return Prediction(None if vote.answer is None else str(vote.answer), outcome_of(vote))


def _vote(vote: Replayed, samples: Sequence[Sample], policy: Policy, gold: Any) -> Vote:
    cast = [
        (_judged(solve.candidate, check), solve.call.reply) for solve, check in samples if solve.candidate
    ]
    ballots = [ballot_of(candidate, policy.exponent, policy.unreadable) for candidate, _ in cast]
    counted = count(ballots, policy.m, policy.exponent)
    answers = []
    for weight, members in counted.tallies:
        answer = ballots[members[0]].answer
        solutions = [Solution(*cast[i], float(counted.weights[i]), ballots[i].estimated) for i in members]
        answers.append(Answer(str(answer), float(weight), matches_gold(answer, gold), solutions))
    failures = [step.call.failure for sample in samples for step in sample if step and step.call.failure]
    return Vote(answers, vote.confidence, vote.abstained, vote.stopped, failures)


def _judged(solved: Candidate, check: Step | None) -> Candidate:
    if check and check.call.lost:  # Whatever the log holds for such a call, it gave no verdicts.
        lost = Verdict(status="unchecked", source=BY_MODEL)
        verdicts = [lost if verdict.status == "unchecked" else verdict for verdict in solved.verdicts]
        return solved.model_copy(update={"verdicts": verdicts})
    return (check and check.candidate) or solved


def _curve(trial: Trial, policy: Policy, m: int) -> list[Outcome]:
    """At K = 1, 2, 4 and so on, the mean over disjoint sets of K samples."""
    most, points = len(trial.draws), []
    for k in sorted({min(2**power, most) for power in range(most.bit_length() + 1)}):
        smaller = policy.model_copy(update={"k": k, "m": m})
        sets = (trial._replace(draws=trial.draws[start : start + k]) for start in range(0, most - k + 1, k))
        points.append(Outcome.mean([outcome_of(replay_trial(samples, smaller)) for samples in sets]))
    return points
