"""Read each row's gold from the answer columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from clr_dspy.datasets.columns import ABSENT, Columns, Row, find, listing
from clr_dspy.datasets.golds import Warn, gold_of
from clr_dspy.datasets.values import is_blank, json_text, plain, shown, text_of, unpacked
from clr_dspy.errors import DataError

HINT = "(--answer-column picks another column)"
_WORKED = {"solution", "output"}
_ALTERNATIVES = {"goldenanswers", "goldanswers", "acceptedanswers", "possibleanswers", "answersspans"}
_ONE_NUMBER = re.compile(r"\[\s*(-?[\d.]+)\s*\]")


class AnswerColumns:
    """The columns that hold a file's golds. There are none only if golds are not needed."""

    def __init__(self, columns: Columns, sample: Sequence[Row], output_type: Any, warn: Warn) -> None:
        self.names = columns.choose("answer", sample)
        if not self.names and columns.need_gold:
            raise DataError(
                f"no answer column among {listing(sample[0])}; name the right one with --answer-column"
            )
        self._needed = columns.need_gold
        self._named = {plain(name) for name in (columns.answer, columns.output) if name}
        self._whole = _is_structured(output_type)
        self._warn = warn if columns.need_gold else None
        # pandas writes a list of one number as [45]. Beside [1, 2] it is an answer that is a list.
        bracketed = [
            cell.strip()
            for row in sample
            for name in self.names
            if isinstance(cell := find(row, name), str) and cell.strip().startswith("[")
        ]
        self._wrapped = all(map(_ONE_NUMBER.fullmatch, bracketed))

    def golds(self, row: Row, *, decimal_comma: bool = False, quiet: bool = False) -> dict[str, str]:
        """The gold in each of the columns that is filled."""
        values = {name: value for name in self.names if (value := find(row, name)) is not ABSENT}
        if not values and self._needed:
            raise DataError(f"no answer column {shown(self.names[0])} among {listing(row)} {HINT}")
        golds = {}
        for name, value in values.items():
            try:
                gold = self._gold(name, value, decimal_comma, None if quiet else self._warn)
            except DataError as error:
                if self._needed:
                    raise DataError(f"column {shown(name)} {error} {HINT}") from None
                gold = value if isinstance(value, str) else json_text(value)
            if gold:
                golds[name] = gold
        if not golds and self._needed:
            raise DataError(
                f"the answer in column {shown(self.names[0])} is empty; fill it in or drop the row {HINT}"
            )
        return golds

    def peek(self, row: Row) -> str:
        """A row's gold, or "" if it has a fault, which is reported when the row's turn comes."""
        with suppress(DataError):
            return next(iter(self.golds(row, quiet=True).values()), "")
        return ""

    def _gold(self, name: str, value: object, decimal_comma: bool, warn: Warn | None) -> str:
        if self._whole:
            value = unpacked(value, tuples=True)
            return json_text(value) if isinstance(value, list | dict) else text_of(value)
        if self._wrapped and isinstance(value, str) and (number := _ONE_NUMBER.fullmatch(value.strip())):
            value = number[1]
        if is_blank(value):
            return ""
        return gold_of(
            value,
            worked=plain(name) in _WORKED - self._named,
            decimal_comma=decimal_comma,
            alternatives=plain(name) in _ALTERNATIVES,
            warn=warn,
        )


def _is_structured(annotation: Any) -> bool:
    """Whether an answer of this type is a list or an object."""
    kind = get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, Sequence | set | frozenset | dict | BaseModel):
        return kind is not str
    return kind is not Literal and any(map(_is_structured, get_args(annotation)))
