"""Decide which columns hold the question, the answer and the id, and read them from a row."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from clr_dspy.datasets.values import gold_of, is_blank, question_of, shown, text_of
from clr_dspy.errors import DataError

Row = Mapping[str, Any]

# Usual names in ranks. The best rank present is used, and its columns must agree with each other.
_USUAL = {
    "question": [
        "question problem question_text problem_text problem_statement questions problems",
        "prompt query input instruction messages",
        "q task text",
    ],
    "answer": [
        "answer gold gold_answer final_answer correct_answer expected_answer reference_answer "
        "ground_truth ground_truth_answer reward_model.ground_truth gt gt_answer answers",
        "target label expected expected_output reference",
        "solution",
    ],
    "id": ["id", "unique_id", "problem_id", "question_id", "task_id", "uid", "problem_idx", "idx", "index"],
}
_ABSENT = object()


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """A name without the case, spaces, hyphens and underscores that people vary."""
    return re.sub(r"[\s_\ufeff-]", "", name).casefold()


def _find(row: object, name: str) -> object:
    """The value of a column or of a dotted path; the exact spelling wins."""
    if isinstance(row, list):
        row = {str(index): item for index, item in enumerate(row)}
    if not isinstance(row, Mapping):
        return _ABSENT
    if name in row:
        return row[name]
    for key in row:
        if plain(key) == plain(name):
            return row[key]
    head, dot, rest = name.partition(".")
    return _find(_find(row, head), rest) if dot else _ABSENT


def _listing(row: Row) -> str:
    names = []
    for key, value in row.items():
        names += [f"{key}.{inner}" for inner in value] if isinstance(value, dict) and value else [key]
    return ", ".join(map(shown, names[:20])) + (", ..." if len(names) > 20 else "")


@dataclass(frozen=True)
class Columns:
    """The columns that the user named; None leaves the choice to the usual names."""

    question: str | None = None
    answer: str | None = None
    id: str | None = None

    def _ranks(self, role: str) -> list[list[str]]:
        named: str | None = getattr(self, role)
        if named is not None:
            return [[named]]
        taken = {plain(name) for name in (self.question, self.answer) if name is not None}
        return [[name for name in rank.split() if plain(name) not in taken] for rank in _USUAL[role]]

    def _wants(self, role: str, column: str) -> bool:
        key = plain(column)
        names = (plain(name) for rank in self._ranks(role) for name in rank)
        return any(key in (name, name.partition(".")[0]) for name in names)

    def wants(self, column: str) -> bool:
        """Whether a top-level column may be read."""
        return any(self._wants(role, column) for role in _USUAL)

    def recognised(self, header: Iterable[str]) -> int:
        """How many of question and answer these column names offer: 0, 1 or 2."""
        names = list(header)
        return sum(any(self._wants(role, name) for name in names) for role in ("question", "answer"))

    def choose(self, role: str, row: Row) -> list[str]:
        """The columns of this row that hold `role`. Only an id may have none."""
        named = getattr(self, role)
        if named in row:
            return [named]
        for rank in self._ranks(role):
            found = []
            for name in rank:
                spellings = [key for key in row if plain(key) == plain(name)]
                found += spellings or ([] if _find(row, name) is _ABSENT else [name])
            if found:
                return found
        if role == "id" and named is None:
            return []
        missing = f"no {role} column" if named is None else f"no column {shown(named)}"
        raise DataError(f"{missing} among {_listing(row)}; name the right one with --{role}-column")


class RowReader:
    """Reads every row of a file by the columns of its first, so later rows never change earlier ones."""

    def __init__(self, columns: Columns, first: Row) -> None:
        self._columns = columns
        self._names = {role: columns.choose(role, first) for role in _USUAL}

    def id(self, row: Row) -> str:
        """The row's own id, or "" if it has none."""
        values = (_find(row, name) for name in self._names["id"])
        value = next((value for value in values if value is not _ABSENT and not is_blank(value)), None)
        try:
            return " ".join(text_of(value).split())
        except DataError as error:
            raise DataError(f"the id {error} (--id-column picks another column)") from None

    def question(self, row: Row) -> str:
        question = self._read("question", row, question_of)
        if question.isdecimal() and self._columns.question is None:
            raise DataError(
                f"the question is only a number, {shown(question)}; "
                f"name one of {_listing(row)} with --question-column"
            )
        return question

    def gold(self, row: Row, *, decimal_comma: bool) -> str:
        worked = self._columns.answer is None and plain(self._names["answer"][0]) == "solution"
        return self._read("answer", row, lambda v: gold_of(v, worked=worked, decimal_comma=decimal_comma))

    def _read(self, role: str, row: Row, convert: Callable[[object], str]) -> str:
        names = self._names[role]
        hint = f"(--{role}-column picks another column)"
        values = {name: value for name in names if (value := _find(row, name)) is not _ABSENT}
        if not values:
            raise DataError(f"no {role} column {shown(names[0])} among {_listing(row)} {hint}")
        texts: dict[str, str] = {}
        for name, value in values.items():
            try:
                texts.setdefault(convert(value), name)
            except DataError as error:
                raise DataError(f"column {shown(name)} {error} {hint}") from None
        texts.pop("", None)
        if not texts:
            raise DataError(
                f"the {role} in column {shown(names[0])} is empty; fill it in or drop the row {hint}"
            )
        if len(texts) > 1:
            rivals = " or ".join(f"{shown(name)} ({shown(text)})" for text, name in texts.items())
            raise DataError(f"the {role} could be column {rivals}; choose with --{role}-column")
        return next(iter(texts))
