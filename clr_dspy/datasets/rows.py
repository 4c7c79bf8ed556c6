"""Read one problem from each row, and say which columns were taken for what."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from clr_dspy.datasets.answer_column import AnswerColumns
from clr_dspy.datasets.choices import WAYS
from clr_dspy.datasets.columns import ABSENT, Columns, Row, find, is_filled, listed, named_column
from clr_dspy.datasets.golds import Warn
from clr_dspy.datasets.inputs import FieldSpec, InputReader
from clr_dspy.datasets.passages import DOUBTFUL, PASSAGES
from clr_dspy.datasets.problem import Problem
from clr_dspy.datasets.question import QuestionReader, main_columns, one_gold, question_like
from clr_dspy.datasets.values import by_plain_name, json_value, plain, shown, text_of, unpacked
from clr_dspy.errors import DataError


class Task(NamedTuple):
    """What the user asked to have read. `way` is how golds name options, if the user said."""

    columns: Columns
    inputs: Mapping[str, FieldSpec]
    output_type: Any
    way: str | None


class RowReader:
    """Reads every row of a file by the columns of its first rows, `sample`."""

    def __init__(self, task: Task, sample: Sequence[Row], warn: Warn) -> None:
        columns = task.columns
        self._sample = sample
        self._golds_must_agree = columns.need_gold
        self._inputs = self._question = None
        if task.inputs:
            self._inputs = InputReader(task.inputs, sample, question_named=columns.question is not None)
        asks = self._inputs is None or self._inputs.asked is not None
        taken = list(self._inputs.columns.values()) if self._inputs else []
        own = self._inputs.asked_column if self._inputs and columns.question is None else None
        main = [own] if own else main_columns(columns, sample) if asks else []
        self._answers = AnswerColumns(columns, sample, task.output_type, warn)
        self._solutions = columns.solutions and named_column(sample, columns.solutions, "solutions")
        hidden = {plain(name) for name in (*self._answers.names, self._solutions) if name}
        if leaked := [name for name in (*main, *taken) if plain(name) in hidden]:
            raise DataError(
                f"column {shown(leaked[0])} holds answers, so the model must not be asked with it; "
                "check --question-column and --answer-column"
            )
        if asks:
            self._question = QuestionReader(
                columns, sample, main, self._answers, task.way, warn, numbered=task.output_type is int
            )
        self._ids = columns.choose("id", sample)

    def read(self, row: Row, *, decimal_comma: bool) -> Problem:
        """The row's problem, under its own id, which is "" if it has none."""
        golds = self._answers.golds(row, decimal_comma=decimal_comma)
        if not self._golds_must_agree:
            golds = dict(islice(golds.items(), 1))
        question, gold = self._question.read(row, golds) if self._question else ("", one_gold(golds))
        inputs: dict[str, Any] = {}
        if self._inputs:
            inputs, question = self._inputs.read(row, question)
        solutions = _solutions_of(row, self._solutions) if self._solutions else ()
        return Problem(self._id(row), question, gold, inputs, json_value(row), solutions)

    def sentence(self) -> str:
        """Which columns the rows so far were read from, and which were left."""
        uses = self._uses()
        parts = [f"{role} from {listed(names)}" for role, names in uses.items() if names]
        if not self._answers.names:
            parts.append("no gold")
        if left := self._left():
            parts.append(f"left out {listed(left)}")
        return f"Took {'; '.join(parts)}."

    def left_out(self) -> str:
        """A warning about the columns that look like a part of the question and were not asked with, or ""."""
        asked = [*(self._question.used if self._question else ())]
        like = {name for row in self._sample for name in question_like(row)}
        doubts = [
            name
            for name in self._left()
            if (name in like or plain(name) in DOUBTFUL) and any(is_filled(row, name) for row in self._sample)
        ]
        if not doubts:
            return ""
        if self._inputs and len(self._inputs.columns) + bool(asked) > 1:
            remedy = "add it to the signature's inputs"
        else:
            asked = asked or [*(self._inputs.columns.values() if self._inputs else ())]
            names = sorted([*asked, *doubts], key=lambda name: plain(name) not in PASSAGES)
            remedy = f"pass --question-column {','.join(names)!r}"
        return f"the model does not see {listed(doubts)}; if that is part of the question, {remedy}"

    def _uses(self) -> dict[str, Sequence[str]]:
        uses: dict[str, Sequence[str]] = {}
        if self._question:
            role = f"the input {self._inputs.asked}" if self._inputs else "the question"
            uses[role] = list(self._question.used)
        if self._inputs:
            uses |= {f"the input {name}": [column] for name, column in self._inputs.columns.items()}
        way = self._question.way if self._question else ""
        uses[f"the gold, {WAYS[way]}," if way else "the gold"] = self._answers.names
        return uses | {"the solutions": [self._solutions] if self._solutions else [], "the id": self._ids}

    def _left(self) -> list[str]:
        used = {plain(name) for names in self._uses().values() for name in names}
        used |= {name.partition(".")[0] for name in used}
        names = {plain(name): name for row in self._sample for name in row}
        return [name for key, name in names.items() if key and key not in used]

    def _id(self, row: Row) -> str:
        value = next((find(row, name) for name in self._ids if is_filled(row, name)), None)
        try:
            return " ".join(text_of(value).split())
        except DataError as error:
            raise DataError(f"the id {error} (--id-column picks another column)") from None


def _solutions_of(row: Row, name: str) -> tuple[str, ...]:
    """The texts in a list of texts or of objects with a `text`. A null is a solve that failed, and gives ""."""
    items = unpacked(find(row, name))
    try:
        if items is ABSENT or not items:
            raise DataError("is empty")
        if not isinstance(items, list):
            raise DataError(f"holds {shown(items)}")
        texts = [by_plain_name(item).get("text", item) if isinstance(item, dict) else item for item in items]
        return tuple(map(text_of, texts))
    except DataError as error:
        raise DataError(
            f"column {shown(name)} {error}; --solutions-column needs a list of texts, or of objects with a 'text'"
        ) from None
