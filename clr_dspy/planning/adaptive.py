"""The adaptive rule: stop once the calls left are expected to gain too little.

The full run is forecast from the ballots so far. Further answers follow a Pólya urn, and each answer's
ballots share an uncertain mean weight. That gives the mean and variance of the leader's final margin over
every rival, and so, by a normal approximation, the weight that stopping now is expected to give up.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import erfc, exp, isqrt, pi, sqrt
from typing import NamedTuple

from clr_dspy.planning.policy import Policy
from clr_dspy.planning.standing import Bloc, Standing, Wave, checks_matter, estimate_means
from clr_dspy.voting import PRIOR_CHECKS

# These were chosen by replay; docs/stopping.md says how.
_PRIOR_SOLVES = 16  # Imagined solves, each with an answer of its own, that temper the shares seen so far.
_SPREAD = 0.2  # The variance of a weight, as a share of the most that its mean allows.
_STAKE = 2  # Added to the leader's weight, so that a contest among refuted answers counts for little.
_PROMISING = 0.5  # Until a leader weighs this much, at least half the solves are made, whatever the risk.
_STRIKES = 3  # While solves are left, an answer that does badly gets this many checks, or √votes.
_CHECK_VS_SOLVE = 0.2  # A check is made if it is this informative, compared with a solve ...
_CHECK_VS_BEST = 0.05  # ... and compared with the best check.


class Forecast(NamedTuple):
    """`regret` is the weight that stopping is expected to give up, as a share of the leader's.

    `closeness` tells, for each bloc, how much the regret depends on it. `solve_value` is on the same scale.
    """

    regret: float
    closeness: list[float]
    solve_value: float


def forecast(blocs: Sequence[Bloc], unseen_mean: float, drawn: int, left: int) -> Forecast:
    """Weigh the first bloc against each other one, and against an answer not yet seen."""
    urn = drawn + _PRIOR_SOLVES
    inflation = (left + urn) / (urn + 1)

    def outlook(bloc: Bloc) -> tuple[float, float, float]:
        """The weight it gains per solve, its final weight, and the variance that checks would remove."""
        share = max(bloc.votes, 1) / urn
        unknown, evidence = len(bloc.unknown) + left * share, bloc.known + PRIOR_CHECKS
        variance = _variance(bloc) * unknown * (unknown + evidence) / (evidence + 1)
        return share * bloc.mean, bloc.weight + left * share * bloc.mean, variance

    leader = blocs[0]
    pace, final, doubt = outlook(leader)
    closeness, regret, solve_value = [0.0], 0.0, 0.0
    for rival in [*blocs[1:], Bloc(0, 0, 0, [], mean=unseen_mean)]:
        rival_pace, rival_final, rival_doubt = outlook(rival)
        step = pace * leader.mean + rival_pace * rival.mean - (pace - rival_pace) ** 2
        deviation = sqrt(left * step * inflation + doubt + rival_doubt)
        z = (final - rival_final) / deviation if deviation else 0.0
        density = exp(-z * z / 2) / sqrt(2 * pi)
        regret = max(regret, deviation * (density - z * erfc(z / sqrt(2)) / 2))
        closeness.append(density / deviation if deviation else 0.0)
        solve_value += closeness[-1] * step * inflation**2
    closeness[0] = max(closeness)
    return Forecast(regret / (final + _STAKE), closeness, solve_value if left else 0.0)


def _variance(bloc: Bloc) -> float:
    return _SPREAD * bloc.mean * (1 - bloc.mean)


def _is_enough(policy: Policy, blocs: Sequence[Bloc], outlook: Forecast, left: int) -> bool:
    if blocs[0].weight < _PROMISING and left > policy.k / 2:
        return False
    per_sample = 2 if checks_matter(policy) else 1
    calls_left = left * per_sample + sum(len(bloc.unknown) for bloc in blocs)
    return outlook.regret < policy.risk * calls_left / (policy.k * per_sample)


@lru_cache(maxsize=256)
def _wave_ends(policy: Policy) -> list[int]:
    """The sample counts at which the rule looks at the vote.

    The first is the least at which it could stop: all agree, and the one check finds nothing. Later waves
    add a quarter. They are fixed, so a budget can spread one wave over several and change nothing.
    """
    ends = [min(2, policy.k)]
    while (drawn := ends[0]) < policy.k:
        bloc, unseen_mean = Bloc(drawn, drawn, drawn, [], weight=drawn), 1.0
        if checks_matter(policy):
            bloc = Bloc(drawn, 1, drawn, list(range(1, drawn)))
            unseen_mean = estimate_means(policy, [bloc])
            bloc.weight = 1 + (drawn - 1) * bloc.mean
        left = policy.k - drawn
        decided = not bloc.unknown and drawn >= left
        if decided or _is_enough(policy, [bloc], forecast([bloc], unseen_mean, drawn, left), left):
            break
        ends[0] += 1
    while ends[-1] < policy.k:
        ends.append(min(policy.k, ends[-1] + max(2, ends[-1] // 4)))
    return ends


def is_between_waves(standing: Standing) -> bool:
    return standing.drawn in _wave_ends(standing.policy)


def adaptive_wave(standing: Standing, *, may_stop: bool = True) -> Wave | None:
    """The next calls, or None if they are not worth making."""
    policy, drawn, blocs = standing.policy, standing.drawn, standing.blocs
    ends = _wave_ends(policy)
    solve = range(drawn, next((end for end in ends if end > drawn), drawn))
    if drawn < ends[0] < policy.k and checks_matter(policy):
        due = not drawn or any(0 in bloc.unknown for bloc in blocs)
        return Wave(solve, check=[0] if due else [])
    if not blocs or (solve and drawn not in ends):
        return Wave(solve)
    outlook = forecast(blocs, standing.unseen_mean, drawn, standing.left)
    if may_stop and _is_enough(policy, blocs, outlook, standing.left):
        return None
    return Wave(solve, _checks(standing, outlook))


def _checks(standing: Standing, outlook: Forecast) -> list[int]:
    """The checks that remove the most doubt about the close margins, the most useful first."""
    values = []
    for bloc, closeness in zip(standing.blocs, outlook.closeness, strict=False):
        due = bloc.unknown
        if standing.left and bloc.mean < standing.unseen_mean:
            due = due[: max(0, max(_STRIKES, isqrt(bloc.votes)) - bloc.known)]
        evidence = bloc.known + PRIOR_CHECKS
        affected = len(bloc.unknown) + standing.left * bloc.votes / (standing.drawn + _PRIOR_SOLVES)
        for nth, index in enumerate(due, 1):
            values.append(
                (closeness * _variance(bloc) * ((affected + evidence) / (evidence + nth)) ** 2, index)
            )
    values.sort(key=lambda item: -item[0])
    bar = max(_CHECK_VS_SOLVE * outlook.solve_value, _CHECK_VS_BEST * values[0][0]) if values else 0.0
    return [index for value, index in values if value >= bar]
