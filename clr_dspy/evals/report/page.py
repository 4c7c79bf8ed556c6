"""Fills the page template from a run log."""

import os
import secrets
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clr_dspy.answers import matches_gold
from clr_dspy.errors import MissingExtraError
from clr_dspy.evals import wording
from clr_dspy.evals.figures import figures_of, majority_of
from clr_dspy.evals.log import RunLog, Sample
from clr_dspy.evals.scoring import Scored, finished, used_by
from clr_dspy.planning import Policy
from clr_dspy.voting import ballot_of

_MAX_TEXT = 1000


def write_report(run: str | os.PathLike[str]) -> Path:
    """Write `report.html` beside the log of a run, finished or not, and return its path."""
    try:
        import jinja2

        from clr_dspy.evals.report.plots import plots
    except ImportError:
        raise MissingExtraError.of("evals", "the report") from None

    log = RunLog(run)
    scored = list(finished(log))
    figures = figures_of(log)
    tags = [_tags(trial) for trial in scored]
    identity = log.header.identity if log.header else {}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("page.html").stream(
        nonce=secrets.token_hex(16),
        figures=figures,
        wording=wording,
        models={role: [lm["model"] for lm in identity.get(role, [])] for role in ("solver", "falsifier")},
        plots=plots(scored, figures) if scored else [],
        counts=Counter(tag for found in tags for tag in found),
        trials=(_trial(log, trial, found, figures.policy) for trial, found in zip(scored, tags, strict=True)),
    )
    path = log.path.with_name("report.html")
    partial = path.with_suffix(f".{os.getpid()}.part")
    try:
        page.dump(str(partial), encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def _tags(trial: Scored) -> list[str]:
    clr, majority = trial.votes["clr"].correct, majority_of(trial, "clr").correct
    if clr:
        return ["right"] if majority else ["right", "rescued"]
    return ["wrong", "harmed"] if majority else ["wrong"]


def _trial(log: RunLog, trial: Scored, tags: Sequence[str], policy: Policy) -> dict[str, Any]:
    logged, vote = log.trial(trial.id, trial.repeat), trial.votes["clr"]
    samples = used_by(vote, logged.samples("clr"))
    return {
        "problem": logged.problem,
        "repeat": trial.repeat,
        "tags": tags,
        "answer": _text(vote.answer) + (" (abstained)" if vote.abstained and vote.answer is not None else ""),
        "majority": _text(majority_of(trial, "clr").answer),
        "confidence": vote.confidence,
        "samples": [_sample(sample, logged.problem.gold, policy) for sample in samples],
    }


def _sample(sample: Sample, gold: str, policy: Policy) -> dict[str, Any]:
    last = sample[1] or sample[0]
    failure = last.call.failure
    shown: dict[str, Any] = {"failure": f"{failure.stage} failed: {failure.message}"} if failure else {}
    if candidate := last.candidate:
        ballot = ballot_of(candidate, policy.exponent, policy.unreadable)
        claims = [claim.text for claim in candidate.claims] + [""] * len(candidate.verdicts)
        shown |= {
            "answer": _text(candidate.answer),
            "right": matches_gold(candidate.answer, gold),
            "weight": "unchecked" if ballot.pending else f"weight {float(ballot.weight):.4g}",
            "claims": [
                [verdict.status, _text(claim), _text(verdict.reason)]
                for claim, verdict in zip(claims, candidate.verdicts, strict=False)
            ],
        }
    return shown


def _text(value: object) -> str:
    text = "no answer" if value is None else str(value)
    return text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + " [cut; the log has all]"
