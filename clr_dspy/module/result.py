"""Turns a finished poll into the explained result."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from clr_dspy.answers import group_answers
from clr_dspy.calls.driver import Poll
from clr_dspy.errors import NoAnswerError, UncheckedError
from clr_dspy.planning import settle
from clr_dspy.records import Call, Candidate, Group, Result
from clr_dspy.voting import Aggregator, Key, groups_of

_COMMON = 0.25


def result_of(poll: Poll, key: Key | None = None, aggregate: Aggregator | None = None) -> Result:
    cast = [candidate for candidate in poll.candidates if candidate]
    if not cast:
        empty = Result(groups=[], candidates=[], calls=poll.calls, stopped=poll.stopped, waves=poll.waves)
        raise NoAnswerError(f"no solve gave a usable answer: {_causes(poll.calls)}", empty)

    outcome = settle(poll.policy, poll.ballots(), key)
    candidates = [
        candidate.model_copy(update={"weight": float(weight)})
        for candidate, weight in zip(cast, outcome.weights, strict=True)
    ]
    answers = [candidate.answer for candidate in candidates]
    if aggregate is None:
        groups = groups_of(outcome, candidates)
        weights: Sequence[Fraction | float] = [group.weight for group in outcome.tallies]
        confidence = outcome.confidence
    else:
        groups = _checked_groups(aggregate(candidates), len(candidates))
        weights = [group.weight for group in groups]
        confidence = groups[0].weight / total if (total := sum(map(abs, weights))) else 0.0

    majority = max(group_answers(answers, key), key=len)
    threshold = poll.policy.abstain_below
    result = Result(
        groups=groups,
        candidates=candidates,
        calls=poll.calls,
        majority_answer=answers[majority[0]],
        overturned=groups[0].members[0] not in majority,
        tie=len(weights) > 1 and weights[0] == weights[1],
        checked=any(candidates[member].checked for member in groups[0].members),
        confidence=confidence,
        abstained=threshold is not None and confidence < threshold,
        stopped=poll.stopped,
        waves=poll.waves,
        warnings=_warnings(candidates, poll),
    )
    checks = [call for call in poll.calls if call.stage == "falsify"]
    if all(call.lost for call in checks) and any(
        c.failure and c.failure.cause != "cancelled" for c in checks
    ):
        raise UncheckedError(f"no check got a reply: {_causes(checks)}", result)
    return result


def _checked_groups(groups: Sequence[Group], count: int) -> list[Group]:
    groups = list(groups)
    if not groups or not all(
        isinstance(group, Group) and group.members and all(0 <= i < count for i in group.members)
        for group in groups
    ):
        raise TypeError(
            "aggregate must return Groups, winner first, whose members are positions in the candidates"
        )
    return groups


def _causes(calls: Sequence[Call]) -> str:
    failures = [call.failure for call in calls if call.failure]
    examples = {failure.cause: failure.message for failure in reversed(failures)}
    counts = Counter(failure.cause for failure in failures)
    return "; ".join(f"{count} {cause} ({examples[cause]})" for cause, count in counts.most_common())


def _warnings(candidates: Sequence[Candidate], poll: Poll) -> list[str]:
    statuses = Counter(verdict.status for candidate in candidates for verdict in candidate.verdicts)
    asked = statuses["valid"] + statuses["refuted"] + statuses["unreadable"]
    solves = [call for call in poll.calls if call.stage == "solve"]
    warnings = []
    if lost := [call for call in poll.calls if call.stage == "falsify" and call.lost]:
        warnings.append(f"{len(lost)} checks got no reply: {_causes(lost)}")
    if statuses["unreadable"] > _COMMON * asked:
        counted = "surviving" if poll.policy.unreadable == "survives" else "refuted"
        warnings.append(f"many verdicts were unreadable and counted as {counted}; see the failures")
    if statuses["missing"] > _COMMON * statuses.total():
        warnings.append("many solutions state fewer than M claims, which costs them weight")
    if sum(bool(call.failure and call.failure.cause == "truncated") for call in solves) > _COMMON * len(
        solves
    ):
        warnings.append("many solves were cut off and cast no vote; raise max_tokens")
    return warnings
