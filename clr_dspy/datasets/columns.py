"""Decide which columns hold the question, the answer and the id."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clr_dspy.datasets.values import is_blank, plain, shown, unpacked
from clr_dspy.errors import DataError

Row = Mapping[str, Any]

# Usual names in ranks. The best rank that is filled is used, and its columns must agree with each other.
_USUAL = {
    "question": [
        "question problem question_text problem_text problem_statement questions problems",
        "prompt query input instruction messages",
        "q task text",
        "question_stem stem inputs",
        "content sentence goal ctx hypothesis",
        "body",
    ],
    "answer": [
        "answer gold gold_answer final_answer correct_answer expected_answer reference_answer "
        "ground_truth ground_truth_answer reward_model.ground_truth gt gt_answer answers",
        "target label expected expected_output reference",
        "answer_key answer_letter answer_label answer_idx answer_index correct_option correct_choice "
        "correct_answer_num gold_label gold_index cop",
        "golden_answers gold_answers accepted_answers possible_answers answers_spans targets",
        "solution",
        "correct",
        "output",
    ],
    "id": ["id", "unique_id", "problem_id", "question_id", "task_id", "uid", "problem_idx", "idx", "index"],
}
QUESTION_NAMES = {plain(name) for rank in _USUAL["question"] for name in rank.split()}
ABSENT = object()


def find(row: object, name: str) -> object:
    """The value of a column or of a dotted path, or ABSENT; the exact spelling wins."""
    row = unpacked(row)
    if isinstance(row, list):
        row = {str(index): item for index, item in enumerate(row)}
    if not isinstance(row, Mapping):
        return ABSENT
    if name in row:
        return row[name]
    for key in row:
        if plain(key) == plain(name):
            return row[key]
    head, dot, rest = name.partition(".")
    return find(find(row, head), rest) if dot else ABSENT


def is_filled(row: Row, name: str) -> bool:
    value = find(row, name)
    return value is not ABSENT and not is_blank(value)


def spellings(rows: Sequence[Row], name: str) -> list[str]:
    """The columns that go by this name, as the rows spell them."""
    for row in rows:
        if find(row, name) is not ABSENT:
            return [key for key in row if plain(key) == plain(name)] or [name]
    return []


def listing(row: Row) -> str:
    """A row's column names, for a message."""
    names = []
    for key, value in row.items():
        names += [f"{key}.{inner}" for inner in value] if isinstance(value, dict) and value else [key]
    return listed(names)


def listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(map(shown, names[:20])) + (", ..." if len(names) > 20 else "")


def named_column(rows: Sequence[Row], name: str, flag: str) -> str:
    """The column that the user named with `--FLAG-column`."""
    found = spellings(rows, name)
    if not found:
        raise DataError(
            f"no column {shown(name)} among {listing(rows[0])}; name the right one with --{flag}-column"
        )
    if len(found) > 1 and name not in found:
        raise DataError(f"{shown(name)} could be any of {listed(found)}; spell one with --{flag}-column")
    return name if name in found else found[0]


@dataclass(frozen=True)
class Columns:
    """The columns that the user named; None leaves the choice to the usual names.

    `inputs` and `output` are the field names of a signature.
    """

    question: str | None = None
    answer: str | None = None
    id: str | None = None
    solutions: str | None = None
    inputs: tuple[str, ...] = ()
    output: str | None = None
    need_gold: bool = True

    def question_names(self, header: Iterable[str] = ()) -> list[str]:
        """The names in `question`, which commas separate unless a column has that whole name."""
        if self.question is None:
            return []
        if plain(self.question) in map(plain, header):
            return [self.question]
        return [name.strip() for name in self.question.split(",") if name.strip()] or [self.question]

    @cached_property
    def _ranks(self) -> dict[str, list[list[str]]]:
        """For each role, the names that it may go by, the best first."""
        asked = self.question_names()
        taken = {
            "question": [self.answer, self.output, self.solutions, *self.inputs],
            "answer": [*(asked if len(asked) == 1 else ()), *self.inputs, self.solutions],
            "id": [self.question, self.answer],
        }
        ranks = {}
        for role, usual in _USUAL.items():
            barred = {plain(name) for name in taken[role] if name is not None}
            first = [[self.output]] if role == "answer" and self.output else []
            every = [*first, *map(str.split, usual)]
            ranks[role] = [[name for name in rank if plain(name) not in barred] for rank in every]
            if (named := getattr(self, role)) is not None:
                ranks[role] = [[named, *(asked if role == "question" else ())]]
        return ranks

    def _wants(self, role: str, column: str) -> bool:
        names = [name for rank in self._ranks[role] for name in rank]
        names += self.inputs if role == "question" else ()
        return any(plain(column) in (name, name.partition(".")[0]) for name in map(plain, names))

    def wants(self, column: str) -> bool:
        """Whether a top-level column may hold the question, an input, the answer, the id or solutions."""
        return self.holds_row_data(column) or any(self._wants(role, column) for role in _USUAL)

    def holds_row_data(self, column: str) -> bool:
        """Whether a list under this name is one problem's solutions or input, and so not a list of problems."""
        return any(name and plain(column) == plain(name) for name in (self.solutions, *self.inputs))

    def recognised(self, header: Iterable[str]) -> int:
        """How many of question and answer these column names offer: 0, 1 or 2."""
        names = list(header)
        return sum(any(self._wants(role, name) for name in names) for role in ("question", "answer"))

    def choose(self, role: str, rows: Sequence[Row]) -> list[str]:
        """The columns that hold `role`, judged by a file's first rows; none if it has no such column."""
        if (named := getattr(self, role)) is not None:
            return [named_column(rows, named, role)]
        ranks = [[key for name in rank for key in spellings(rows[:1], name)] for rank in self._ranks[role]]
        present = list(filter(None, ranks))
        # An id never depends on later rows.
        filled = (r for r in present if role == "id" or any(is_filled(row, n) for row in rows for n in r))
        return next(filled, present[0] if present else [])
