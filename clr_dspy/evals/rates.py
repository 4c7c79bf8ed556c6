"""The figures that need each candidate graded: rescues, harms, compliance and the falsifier's health."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from clr_dspy.evals.health import HealthCheck, Judged
from clr_dspy.evals.replay import Draw
from clr_dspy.evals.scoring import Scored, is_full
from clr_dspy.evals.totals import Outcome
from clr_dspy.planning import Policy
from clr_dspy.records import Record, Status
from clr_dspy.stats import share


class Compliance(Record):
    """Shares of the solves with claims that gave a readable answer, and all M claims too; and of plain solves.

    `falsifier_replied` is the share of the falsifier's calls that got a reply.
    """

    answered: float | None = None
    all_claims: float | None = None
    plain_answered: float | None = None
    falsifier_replied: float | None = None


class Rates:
    """Counts the cases behind each rate, a problem at a time."""

    def __init__(self, policy: Policy) -> None:
        self._health, self._full = HealthCheck(policy.unreadable), is_full(policy)
        self._cases: dict[str, Counter[bool]] = defaultdict(Counter)

    def add(self, trials: Sequence[Scored], outcomes: Sequence[dict[str, Outcome]]) -> None:
        """Takes the repeats of one problem."""
        cases = self._cases
        judged: list[Judged] = []
        for trial, outcome in zip(trials, outcomes, strict=True):
            vote = trial.votes["clr"]
            if outcome["cons_k"].score:
                cases["harmed"][not vote.correct] += 1
            elif outcome["pass_k"].score:
                cases["rescued"][vote.correct] += 1
            cases["covered"][not vote.abstained] += 1
            if not vote.abstained:
                cases["covered and right"][vote.correct] += 1
            for arm, samples in trial.trials.items():
                cases[f"{arm} answered"].update(not draw.failed for draw in samples.draws)
            graded = zip(trial.right("clr"), trial.trials["clr"].draws, strict=True)
            for index, (right, draw) in enumerate(graded):
                cases["all claims"][not draw.failed and "missing" not in draw.statuses] += 1
                if not draw.failed:
                    judged.append((right, _statuses(draw)))
                if ("falsify", index) in vote.made:
                    cases["falsifier replied"][not draw.lost] += 1
        # Where every call was made and answered, a claim stays unchecked only if there is no model falsifier.
        lost = any(draw.lost for trial in trials for draw in trial.trials["clr"].draws)
        self._health.add(judged, by_checks=self._full and not lost)

    def fields(self) -> dict[str, object]:
        """Values for the `Figures` fields of these names."""
        return {
            "rescued": self._cases["rescued"][True],
            "rescue_rate": self._rate("rescued"),
            "harmed": self._cases["harmed"][True],
            "harm_rate": self._rate("harmed"),
            "coverage": self._rate("covered"),
            "covered_accuracy": self._rate("covered and right"),
            "compliance": Compliance(
                answered=self._rate("clr answered"),
                all_claims=self._rate("all claims"),
                plain_answered=self._rate("plain answered"),
                falsifier_replied=self._rate("falsifier replied"),
            ),
            "health": self._health.health(),
        }

    def _rate(self, name: str) -> float | None:
        return share(self._cases[name][True], self._cases[name].total())


def _statuses(draw: Draw) -> Sequence[Status]:
    """A version 1 log calls the claims of a lost check unreadable, though nobody checked them."""
    return ["unchecked" if draw.lost and status == "unreadable" else status for status in draw.statuses]
