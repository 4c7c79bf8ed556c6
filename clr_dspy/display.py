"""How a result looks when it is printed, and in a notebook."""

from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clr_dspy.records import Result

_ANSWER_CHARS, _GROUPS_PRINTED, _GROUPS_IN_TABLE = 60, 3, 20


def summary(result: "Result") -> str:
    """One line. Answers are written as Python would, so no control character reaches a terminal."""
    groups = [
        f"{_short(group.answer)}: weight {group.weight:.3g} from {group.votes}"
        for group in result.groups[:_GROUPS_PRINTED]
    ]
    if (more := len(result.groups) - len(groups)) > 0:
        groups.append(f"{more} more")
    return f"Result({'; '.join(groups) or 'no answer'} | {', '.join(_facts(result))})"


def table(result: "Result") -> str:
    rows = []
    for group in result.groups[:_GROUPS_IN_TABLE]:
        members = [result.candidates[member] for member in group.members]
        statuses = [verdict.status for candidate in members for verdict in candidate.verdicts]
        claims = ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))
        rows.append(_row("td", _short(group.answer), f"{group.weight:.4g}", group.votes, claims))
    # A notebook would typeset dollar signs in an answer as mathematics.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(", ".join(_facts(result)))}</caption>'
        f"{_row('th', 'answer', 'weight', 'votes', 'claims')}{''.join(rows)}</table>"
        + "".join(f"<p>Warning: {escape(warning)}</p>" for warning in result.warnings)
    )


def _facts(result: "Result") -> list[str]:
    used = result.usage["total"].used
    facts = [f"confidence {result.confidence:.2f}"]
    facts += [name for name in ("abstained", "overturned", "tie") if getattr(result, name)]
    if not result.checked and any(candidate.verdicts for candidate in result.candidates):
        facts.append("unchecked")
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
