"""Names the next calls, given the results so far, and settles the vote."""

from collections.abc import Sequence

from clr_dspy.planning.adaptive import adaptive_wave, is_between_waves
from clr_dspy.planning.budgets import Spent, affordable, exhausted, fit
from clr_dspy.planning.exact import exact_wave, is_decided
from clr_dspy.planning.policy import Policy
from clr_dspy.planning.standing import Standing, Wave, checks_matter
from clr_dspy.records import StopReason
from clr_dspy.voting import Ballot, Key, Outcome, count

# An adaptive stop below this confidence is reported as giving up.
_HOPELESS = 0.3


def plan(
    policy: Policy, ballots: Sequence[Ballot | None], spent: Spent, key: Key | None = None
) -> Wave | StopReason:
    """The next wave, or the reason to stop. `ballots` has one entry per sample drawn, None if it failed.

    Call this only between waves: then nothing depends on the order in which replies arrive.
    """
    rest = range(len(ballots), policy.k)
    pending = [index for index, ballot in enumerate(ballots) if ballot and ballot.pending]
    if not rest and not pending:
        return "complete"
    wave: Wave | StopReason
    if policy.stop == "never":
        wave = Wave(solve=rest, check=[*pending, *rest] if pending else rest)
    elif policy.stop == "exact":
        wave = _exact(Standing(policy, ballots, key), spent)
    else:
        wave = _adaptive(Standing(policy, ballots, key))
    if not isinstance(wave, Wave):
        return wave
    return exhausted(policy.budget, spent) or fit(policy, wave, spent)


def _exact(standing: Standing, spent: Spent) -> Wave | StopReason:
    if is_decided(standing):
        return "decided"
    policy = standing.policy
    if standing.left and checks_matter(policy):
        # A proof takes K solves, and a check if they disagree. A budget short of that goes where it tells most.
        contested = sum(bloc.ceiling > 0 for bloc in standing.blocs) > 1
        calls = affordable(policy.budget, spent)
        if calls < policy.k + contested and (wave := adaptive_wave(standing, may_stop=False)):
            return wave
        if calls == policy.k and not standing.drawn:
            return Wave(solve=range(max(1, policy.k // 2)))
    return exact_wave(standing)


def _adaptive(standing: Standing) -> Wave | StopReason:
    if is_between_waves(standing) and is_decided(standing):
        return "decided"
    if wave := adaptive_wave(standing):
        return wave
    return "hopeless" if standing.count().confidence < _HOPELESS else "confident"


def settle(policy: Policy, ballots: Sequence[Ballot | None], key: Key | None = None) -> Outcome:
    """Count the vote as it stands. Positions in the outcome count only the ballots that were cast."""
    return count([ballot for ballot in ballots if ballot], policy.m, policy.exponent, key)
