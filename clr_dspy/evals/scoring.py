"""Reduces a run log to the light trials that figures and replays work on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from clr_dspy.answers import matches_gold
from clr_dspy.errors import DataError
from clr_dspy.evals.log import LoggedTrial, RunLog, Sample
from clr_dspy.evals.log_format import Arm, PlanLine
from clr_dspy.evals.replay import Draw, Planner, Replayed, Trial, replay_trial
from clr_dspy.planning import Budget, Policy
from clr_dspy.planning import plan as todays_plan
from clr_dspy.planning.released import released_plan


@dataclass(frozen=True)
class Scored:
    """A finished trial: in each arm, the samples that the run's own policy uses and the vote it comes to."""

    repeat: int
    trials: dict[Arm, Trial]
    votes: dict[Arm, Replayed]

    @property
    def id(self) -> str:
        return self.trials["clr"].id

    def right(self, arm: Arm) -> list[bool]:
        trial = self.trials[arm]
        return [not draw.failed and matches_gold(draw.answer, trial.gold) for draw in trial.draws]


def policies(plan: PlanLine) -> dict[Arm, Policy]:
    plain = plan.policy.model_copy(update={"k": 2 * plan.policy.k, "m": 0})
    return {"clr": plan.policy, "plain": plain} if plan.baseline else {"clr": plan.policy}


def is_full(policy: Policy) -> bool:
    """Whether every call is made, whatever the replies."""
    return policy.stop == "never" and policy.budget == Budget()


def score(logged: LoggedTrial, plan: PlanLine) -> Scored | None:
    """None while a call that the plan needs is missing, so that an outage is never scored."""
    trials, votes = {}, {}
    for arm, policy in policies(plan).items():
        samples = logged.samples(arm)[: policy.k]
        trials[arm] = _trial(logged, samples)
        calls = sum(1 + bool(check) for _, check in samples)
        if (vote := _vote(trials[arm], policy, calls, logged.version)) is None:
            return None
        votes[arm] = vote
        if not is_full(policy):
            trials[arm] = _trial(logged, used_by(votes[arm], samples))
    return Scored(logged.repeat, trials, votes)


def _vote(trial: Trial, policy: Policy, calls: int, version: int) -> Replayed | None:
    """The vote that the logged calls come to, or None if some are missing.

    A version 1 log does not say where a trial stopped, nor whether the first release's rule or today's
    finished it. The rule that asks for exactly the logged calls did; failing that, the release's goes first.
    """
    planners: list[Planner] = [released_plan] if version == 1 and policy.stop != "never" else []
    votes = []
    for planner in [*planners, todays_plan]:
        with suppress(DataError):
            votes.append(replay_trial(trial, policy, planner=planner))
    return min(votes, key=lambda vote: vote.calls != calls, default=None)


def used_by(vote: Replayed, samples: Sequence[Sample]) -> list[Sample]:
    """Leaves out the calls that the log holds from a start with other settings."""
    made = set(vote.made)
    return [
        (solve, check if ("falsify", index) in made else None)
        for index, (solve, check) in enumerate(samples)
        if ("solve", index) in made
    ]


def _trial(logged: LoggedTrial, samples: Sequence[Sample]) -> Trial:
    return Trial(logged.problem.id, logged.problem.gold, [Draw.of(*sample) for sample in samples])


def plan_of(log: RunLog) -> PlanLine:
    if log.plan is None:
        raise DataError(f"the run in {log.path} has not started")
    return log.plan


def finished(log: RunLog) -> Iterator[Scored]:
    plan = plan_of(log)
    return (scored for logged in log.trials() if (scored := score(logged, plan)))


def policy_of(log: RunLog, arm: Arm) -> Policy:
    """The arm's policy in the last start that had it."""
    plan_of(log)
    for plan in reversed(log.plans):
        if arm in policies(plan):
            return policies(plan)[arm]
    raise DataError(f"the run in {log.path.parent} has no baseline")


def replayable(log: RunLog, arm: Arm, k: int, *, shuffled: bool) -> Iterator[Trial]:
    """Every trial that some start finished with at least k samples planned, with that start's samples."""
    sizes = [(plan, policies(plan)[arm].k) for plan in reversed(log.plans) if arm in policies(plan)]
    if k > (most := max(size for _, size in sizes)):
        raise DataError(f"the run in {log.path.parent} has {most} samples a trial, fewer than k={k}; lower k")
    for logged in log.trials():
        size = next((size for plan, size in sizes if size >= k and score(logged, plan)), None)
        if size is None:
            continue
        samples = logged.samples(arm)[:size]
        if shuffled and len(samples) < size:
            raise DataError(
                f"problem {logged.problem.id!r} stopped early, so shuffling its samples would mislead; "
                "record with stop='never'"
            )
        yield _trial(logged, samples)
