"""Build a list of problems with unique, stable ids from the rows of one or more files."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from clr_dspy.datasets.columns import Columns, RowReader
from clr_dspy.datasets.files import MAX_BYTES, read_records
from clr_dspy.datasets.hub import NAMES, fetch, find_benchmarks
from clr_dspy.datasets.values import shown
from clr_dspy.errors import DataError

MAX_ROWS = 1_000_000
# What JSON makes of \frac, \boxed, \times and \right when the backslash is not doubled.
_LOST_BACKSLASH = re.compile(r"[\f\x08][a-z]|\t(?:imes|ext|heta)|\r(?:ight)")

logger = logging.getLogger("clr_dspy.datasets")


@dataclass(frozen=True)
class Problem:
    """A question and its right answer, under an id that is unique in its set."""

    id: str
    question: str
    gold: str


class _File(NamedTuple):
    path: Path
    label: str
    id_prefix: str = ""


def load_problems(
    source: str | os.PathLike[str],
    *,
    question_column: str | None = None,
    answer_column: str | None = None,
    id_column: str | None = None,
    limit: int | None = None,
) -> list[Problem]:
    """Load a benchmark by name, or a JSONL, JSON, CSV, TSV or Parquet file.

    Columns are found by their usual names unless given; a dotted name reaches a nested field.
    `limit` keeps the first problems. A problem's id depends only on its row and those above it.
    A repeated question is loaded once and a repeated id gets a suffix, each with a logged warning.

    Raises `DataError`, naming the file, row and cause, or `MissingExtraError`.
    """
    if limit is not None and limit < 1:
        raise DataError(f"--limit must be at least 1, not {limit}")
    name = os.fspath(source)
    columns = Columns(question_column, answer_column, id_column)
    found = _ProblemSet()
    for file in _files(name):
        try:
            found.read(file, columns, limit)
        except DataError as error:
            raise DataError(_one_line(f"{file.label}: {error}")) from error.__cause__
        if len(found.problems) == limit:
            break
    if not found.problems:
        raise DataError(_one_line(f"{name}: no problems found; expected rows with a question and an answer"))
    for kind, count in found.warnings.items():
        logger.warning(_one_line(f"{name}: {kind}: {count} (first at {found.examples[kind]})"))
    return found.problems


def _files(name: str) -> Iterator[_File]:
    benchmarks = find_benchmarks(name)
    for benchmark in benchmarks:
        for path in fetch(benchmark):
            yield _File(path, f"{benchmark.repo}/{path.name}", f"{benchmark.name.lower()}-")
    if not benchmarks:
        expanded = os.path.expanduser(name)
        if not os.path.exists(expanded):
            raise DataError(
                _one_line(f"{name}: no such file, and not a benchmark ({', '.join(sorted(NAMES))})")
            )
        yield _File(Path(expanded), name)


def _one_line(message: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)


class _ProblemSet:
    """The problems so far, and what is needed to spot repeats among them."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.warnings: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self._questions: dict[str, tuple[str, str]] = {}  # question: its place and gold
        self._ids: Counter[str] = Counter()
        self._rows: Counter[str] = Counter()  # by id prefix, so a benchmark's shards number on
        self._characters = 0

    def read(self, file: _File, columns: Columns, limit: int | None) -> None:
        reader = None
        for place, row, decimal_comma in read_records(file.path, columns):
            self._rows[file.id_prefix] += 1
            try:
                reader = reader or RowReader(columns, row)
                own_id = reader.id(row) or str(self._rows[file.id_prefix])
                question, gold = reader.question(row), reader.gold(row, decimal_comma=decimal_comma)
                self._check_size(len(question) + len(gold))
                self._add(place, file.id_prefix + own_id, question, gold)
            except DataError as error:
                raise DataError(f"{place}: {error}") from None
            if len(self.problems) == limit:
                return

    def _check_size(self, characters: int) -> None:
        self._characters += characters
        if self._rows.total() > MAX_ROWS or self._characters > MAX_BYTES:
            raise DataError(f"over the limit of {MAX_ROWS:,} rows or {MAX_BYTES:,} characters; use --limit")

    def _add(self, place: str, own_id: str, question: str, gold: str) -> None:
        if question in self._questions:
            first_place, first_gold = self._questions[question]
            if gold != first_gold:
                raise DataError(
                    f"the question of {first_place} again, with the answer {shown(gold)} in place of "
                    f"{shown(first_gold)}; drop one row, or name a fuller question with --question-column"
                )
            self._warn("rows left out for repeating a question", f"{place}, a copy of {first_place}")
            return
        self._questions[question] = (place, gold)
        unique = own_id
        while unique in self._ids:
            self._ids[own_id] += 1
            unique = f"{own_id}#{self._ids[own_id]}"
        self._ids[unique] = 1
        if unique != own_id:
            self._warn("repeated ids renamed", f"{place}, now {shown(unique)}; --id-column picks other ids")
        if _LOST_BACKSLASH.search(f"{question} {gold}"):
            self._warn("rows whose LaTeX seems to have lost a backslash", f"{place}; JSON needs \\\\frac")
        self.problems.append(Problem(unique, question, gold))

    def _warn(self, kind: str, example: str) -> None:
        self.warnings[kind] += 1
        self.examples.setdefault(kind, example)
