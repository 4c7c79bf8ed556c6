"""Build a list of problems with unique, stable ids from the rows of one or more files."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from clr_dspy.datasets.choices import split_way
from clr_dspy.datasets.columns import Columns, Row
from clr_dspy.datasets.files import MAX_BYTES, Record, read_records
from clr_dspy.datasets.golds import all_agree
from clr_dspy.datasets.hub import NAMES, fetch, find_benchmarks
from clr_dspy.datasets.inputs import FieldSpec
from clr_dspy.datasets.problem import Problem
from clr_dspy.datasets.rows import RowReader, Task
from clr_dspy.datasets.values import shown
from clr_dspy.errors import DataError

MAX_ROWS = 1_000_000
SAMPLE_ROWS = 1000  # How many rows decide what a file's columns mean.
# What JSON makes of \frac, \boxed, \times and \right when the backslash is not doubled.
_LOST_BACKSLASH = re.compile(r"[\f\x08][a-z]|\t(?:imes|ext|heta)|\r(?:ight)")

logger = logging.getLogger("clr_dspy.datasets")


@dataclass(frozen=True)
class Data:
    """The problems of a set, and a sentence for the user on which columns were taken for what."""

    problems: list[Problem]
    columns: str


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
    Passages and options join the question. `question_column` may name several columns, with commas.
    `limit` keeps the first problems. A problem's id depends only on its row and those above it.
    A repeated question is loaded once and a repeated id gets a suffix, each with a logged warning.

    Raises `DataError`, naming the file, row and cause, or `MissingExtraError`.
    """
    return read_data(
        source, question_column=question_column, answer_column=answer_column, id_column=id_column, limit=limit
    ).problems


def read_data(
    source: str | os.PathLike[str],
    *,
    question_column: str | None = None,
    answer_column: str | None = None,
    id_column: str | None = None,
    limit: int | None = None,
    inputs: Mapping[str, FieldSpec] | Sequence[str] | None = None,
    output: str | None = None,
    output_type: Any = str,
    solutions_column: str | None = None,
    need_gold: bool = True,
) -> Data:
    """Like `load_problems`, for a task of the user's own.

    Each of a signature's `inputs` comes from the column of its name, and so does the gold for its `output`.
    Inputs that are only named are text. A lone text input with a name such as `question`, or with no
    column of its own, gets the whole question.
    If `output_type` is a list or an object, the gold is that whole value, as JSON.
    Without `need_gold`, a row that has no gold gets "".
    """
    if limit is not None and limit < 1:
        raise DataError(f"--limit must be at least 1, not {limit}")
    name = os.fspath(source)
    answer_column, way = split_way(answer_column)
    specs = inputs if isinstance(inputs, Mapping) else dict.fromkeys(inputs or (), FieldSpec())
    columns = Columns(
        question_column, answer_column, id_column, solutions_column, tuple(specs), output, need_gold
    )
    found = _ProblemSet(Task(columns, specs, output_type, way))
    for file in _files(name):
        try:
            found.read(file, limit)
        except DataError as error:
            raise DataError(_one_line(f"{file.label}: {error}")) from error.__cause__
        if len(found.problems) == limit:
            break
    if not found.problems:
        raise DataError(_one_line(f"{name}: no problems found; expected rows with a question and an answer"))
    for caution in found.cautions:
        logger.warning(_one_line(f"{name}: {caution}"))
    for kind, count in found.warnings.items():
        logger.warning(_one_line(f"{name}: {kind}: {count} (first at {found.examples[kind]})"))
    return Data(found.problems, " ".join(map(_one_line, found.sentences)))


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


def _look_ahead(records: Iterator[Record]) -> tuple[list[Row], Iterator[Record]]:
    """A file's first rows, and all its records. A fault among them waits its turn, which `limit` may spare."""
    first: list[Record] = []
    fault = None
    try:
        for record in islice(records, SAMPLE_ROWS):
            first.append(record)
    except DataError as error:
        fault = error

    def replayed() -> Iterator[Record]:
        yield from first
        if fault:
            raise fault
        yield from records

    return [record.row for record in first], replayed()


def _one_line(message: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)


class _ProblemSet:
    """The problems so far, and what is needed to spot repeats among them."""

    def __init__(self, task: Task) -> None:
        self.problems: list[Problem] = []
        self.sentences: dict[str, None] = {}  # on each file's columns, without repeats
        self.cautions: dict[str, None] = {}  # on columns that the model does not see
        self.warnings: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self._questions: dict[str, tuple[str, str]] = {}  # question: its place and gold
        self._ids: Counter[str] = Counter()
        self._rows: Counter[str] = Counter()  # by id prefix, so a benchmark's shards number on
        self._characters = 0
        self._task = task
        self._place = ""

    def read(self, file: _File, limit: int | None) -> None:
        sample, records = _look_ahead(read_records(file.path, self._task.columns))
        reader = None
        for self._place, row, decimal_comma in records:
            self._rows[file.id_prefix] += 1
            try:
                reader = reader or RowReader(self._task, sample, self._warn)
                problem = reader.read(row, decimal_comma=decimal_comma)
                self._check_size(sum(map(len, (problem.question, problem.gold, *problem.solutions))))
                self._add(file.id_prefix + (problem.id or str(self._rows[file.id_prefix])), problem)
            except DataError as error:
                raise DataError(f"{self._place}: {error}") from None
            except RecursionError:
                raise DataError(f"{self._place}: its values are nested too deeply") from None
            if len(self.problems) == limit:
                break
        if reader:
            self.sentences[reader.sentence()] = None
            if left := reader.left_out():
                self.cautions[left] = None

    def _check_size(self, characters: int) -> None:
        self._characters += characters
        if self._rows.total() > MAX_ROWS or self._characters > MAX_BYTES:
            raise DataError(f"over the limit of {MAX_ROWS:,} rows or {MAX_BYTES:,} characters; use --limit")

    def _add(self, own_id: str, problem: Problem) -> None:
        question, gold = problem.question, problem.gold
        if question in self._questions:
            first_place, first_gold = self._questions[question]
            if not all_agree([gold, first_gold]):
                raise DataError(
                    f"the question of {first_place} again, with the answer {shown(gold)} in place of "
                    f"{shown(first_gold)}; drop one row, or name a fuller question with --question-column"
                )
            self._warn("rows left out for repeating a question", f"a copy of {first_place}")
            return
        self._questions[question] = (self._place, gold)
        unique = own_id
        while unique in self._ids:
            self._ids[own_id] += 1
            unique = f"{own_id}#{self._ids[own_id]}"
        self._ids[unique] = 1
        if unique != own_id:
            self._warn("repeated ids renamed", f"now {shown(unique)}; --id-column picks other ids")
        if _LOST_BACKSLASH.search(f"{question} {gold}"):
            self._warn("rows whose LaTeX seems to have lost a backslash", "where JSON needs \\\\frac")
        self.problems.append(replace(problem, id=unique))

    def _warn(self, kind: str, detail: str) -> None:
        self.warnings[kind] += 1
        self.examples.setdefault(kind, f"{self._place}, {detail}")
