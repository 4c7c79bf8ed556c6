"""Writes results to stdout and everything else to stderr. Model text cannot steer the terminal."""

import json
import os
import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from clr_dspy.records import Usage

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def show(text: str = "") -> None:
    _write(text, sys.stdout)


def note(text: str) -> None:
    """A note that cannot be written is dropped: it must not cost the work that it is about."""
    try:
        _write(text, sys.stderr)
    except (OSError, ValueError):
        # Unsent text stays in the buffer, where it would fail again at exit and change the exit code.
        with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


def show_json(value: Any) -> None:
    show(json.dumps(value, indent=2))


def one_line(value: object, limit: int = 200) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float | None) -> str:
    return "no known price" if cost is None else f"${cost:,.4f}"


def usage_line(usage: "Usage") -> str:
    used, billed = usage.used, usage.billed
    return (
        f"used {count(used.calls, 'call')} and {count(used.tokens, 'token')}; "
        f"billed {count(billed.calls, 'call')} and {count(billed.tokens, 'token')} ({dollars(billed.cost)})"
    )


def _write(text: str, stream: TextIO | None) -> None:
    if stream is None:  # The program was started with this stream closed.
        return
    escaped = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
    encoding = stream.encoding or "utf-8"
    print(escaped.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
