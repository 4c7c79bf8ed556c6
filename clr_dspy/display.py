"""How a result looks when it is printed, and in a notebook."""

from collections import Counter
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clr_dspy.records import Candidate, Group, Result, Verdict

_ANSWER_CHARS, _GROUPS_PRINTED, _GROUPS_IN_TABLE = 60, 3, 20


def summary(result: "Result") -> str:
    """One line. Answers are written as Python would, so no control character reaches a terminal."""
    groups = [
        f"{_short(group.answer)}: weight {group.weight:.3g} from {votes(result, group)}"
        for group in result.groups[:_GROUPS_PRINTED]
    ]
    if (more := len(result.groups) - len(groups)) > 0:
        groups.append(f"{more} more")
    return f"Result({'; '.join(groups) or 'no answer'} | {', '.join(_facts(result))})"


def table(result: "Result") -> str:
    rows = []
    for group in result.groups[:_GROUPS_IN_TABLE]:
        members = [result.candidates[member] for member in group.members]
        fates = Counter(fate(member, verdict) for member in members for verdict in member.verdicts)
        claims = ", ".join(f"{count} {name}" for name, count in sorted(fates.items()))
        rows.append(_row("td", _short(group.answer), f"{group.weight:.4g}", votes(result, group), claims))
    # A notebook would typeset dollar signs in an answer as mathematics.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(", ".join(_facts(result)))}</caption>'
        f"{_row('th', 'answer', 'weight', 'votes', 'claims')}{''.join(rows)}</table>"
        + "".join(f"<p>Warning: {escape(warning)}</p>" for warning in result.warnings)
    )


def fate(candidate: "Candidate", verdict: "Verdict") -> str:
    """A verdict's status, with the three kinds of `unchecked` told apart."""
    if verdict.status != "unchecked":
        return verdict.status
    return (
        "rejected" if candidate.rejected_by else "checks only" if verdict.source == "checks" else "unchecked"
    )


def votes(result: "Result", group: "Group") -> str:
    rejected = sum(bool(result.candidates[member].rejected_by) for member in group.members)
    return f"{group.votes} ({rejected} rejected)" if rejected else str(group.votes)


def caveat(result: "Result") -> str:
    """What became of the winner's claims if no model gave a verdict on any, else nothing."""
    winners = [result.candidates[member] for group in result.groups[:1] for member in group.members]
    fates = {fate(winner, verdict) for winner in winners for verdict in winner.verdicts}
    unjudged = [name for name in ("checks only", "unreadable") if name in fates]
    if not fates or (result.checked and "checks only" not in fates):
        return ""
    return unjudged[0] if unjudged else "unchecked"


def _facts(result: "Result") -> list[str]:
    used = result.usage["total"].used
    facts = [f"confidence {result.confidence:.2f}"]
    facts += [name for name in ("abstained", "overturned", "tie") if getattr(result, name)]
    facts += filter(None, [caveat(result)])
    if result.stopped != "complete":
        facts.append(f"stopped: {result.stopped}")
    facts += [f"calls {used.calls}", f"tokens {used.tokens:,}"]
    return facts + [
        f"{name} {len(found)}" for name in ("failures", "warnings") if (found := getattr(result, name))
    ]


def _short(answer: Any) -> str:
    text = repr(answer)
    return text if len(text) <= _ANSWER_CHARS else f"{text[: _ANSWER_CHARS - 3]}..."


def _row(tag: str, *cells: object) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"
