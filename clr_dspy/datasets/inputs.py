"""Read the inputs of a user's signature from the columns of their names."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import GenericAlias
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from clr_dspy.datasets.columns import ABSENT, QUESTION_NAMES, Row, find, listed, listing, spellings
from clr_dspy.datasets.passages import any_text
from clr_dspy.datasets.values import is_blank, json_text, json_value, plain, shown, unpacked
from clr_dspy.errors import DataError

_LENIENT = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)


class FieldSpec(NamedTuple):
    """One input of a signature."""

    annotation: Any = str
    required: bool = True


class InputReader:
    """`columns` maps each input to its column, except `asked`, which takes the file's whole question.

    `asked_column` is the column of that input's name, if the file has one.
    """

    def __init__(
        self, specs: Mapping[str, FieldSpec], sample: Sequence[Row], *, question_named: bool
    ) -> None:
        self._specs = specs
        found = {name: spellings(sample, name) for name in specs}
        self.columns = {name: name if name in each else each[0] for name, each in found.items() if each}
        self.asked = _asked_input(specs, self.columns, question_named)
        self.asked_column = self.columns.pop(self.asked or "", None)
        missing = [n for n, spec in specs.items() if spec.required and n not in (*self.columns, self.asked)]
        if missing:
            raise DataError(
                f"no column for the input {listed(missing)} among {listing(sample[0])}; "
                "give the columns and the signature's inputs the same names"
            )
        # A list around the type lets one config serve models too, which refuse a config of their own.
        lists: dict[str, Any] = {name: GenericAlias(list, specs[name].annotation) for name in self.columns}
        self._adapters = {name: TypeAdapter(kind, config=_LENIENT) for name, kind in lists.items()}

    def read(self, row: Row, question: str) -> tuple[dict[str, Any], str]:
        """The inputs, and the same as one text for people to read."""
        values: dict[str, Any] = {}
        texts = {}
        for name, spec in self._specs.items():
            cell = find(row, self.columns[name]) if name in self.columns else ABSENT
            cell = None if cell is ABSENT else cell
            if name == self.asked:
                values[name] = texts[name] = question
            elif spec.required or not is_blank(cell):
                try:
                    values[name], texts[name] = self._convert(name, cell)
                except DataError as error:
                    raise DataError(f"column {shown(self.columns[name])} {error}") from None
        if not any(texts.values()):
            raise DataError(f"every input is empty ({listed(self._specs)}); fill them in or drop the row")
        if len(self._specs) == 1:
            return values, "".join(texts.values())
        return values, "\n\n".join(f"{name}: {text}" for name, text in texts.items() if text)

    def _convert(self, name: str, cell: object) -> tuple[Any, str]:
        annotation = self._specs[name].annotation
        if annotation is str:
            text = any_text(cell)
            if not text and plain(name) in QUESTION_NAMES - {"input"}:
                raise DataError("is empty; fill it in or drop the row")
            return text, text
        cause = ""
        for reading in _readings(cell):
            try:
                value = self._adapters[name].validate_python([reading])[0]
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
            else:
                return value, reading if isinstance(reading, str) else json_text(reading)
        held = "is empty" if is_blank(cell) else f"holds {shown(cell)}"
        raise DataError(f"{held}, which does not fit the input {shown(name)}: {cause}")


def _asked_input(specs: Mapping[str, FieldSpec], columns: Mapping[str, str], named: bool) -> str | None:
    """The input that takes the whole question, passages and options included.

    That is a lone text input with no column of its own, or a signature's only input if its name says so.
    With --question-column, it is the one input that the flag can mean.
    """
    needed = [name for name, spec in specs.items() if spec.required] or list(specs)
    texts = [name for name in needed if specs[name].annotation is str]
    homeless = [name for name in texts if name not in columns]
    if not named:
        if len(specs) == 1 and texts and plain(texts[0]) in QUESTION_NAMES:
            return texts[0]
        return homeless[0] if homeless and len(texts) == 1 else None
    for group in (homeless, texts, [name for name in texts if plain(name) in QUESTION_NAMES]):
        if len(group) == 1:
            return group[0]
    raise DataError(
        f"--question-column could be for any of the inputs {listed(specs)}; "
        "give the columns and the signature's inputs the same names instead"
    )


def _readings(cell: object) -> Iterator[Any]:
    """What a cell may stand for, the likeliest first. A CSV file holds every value as text."""
    if isinstance(cell, str) and is_blank(cell):
        yield None
    yield json_value(cell)
    if isinstance(cell, str):
        yield unpacked(cell, tuples=True)
        with suppress(ValueError):
            yield json.loads(cell)
