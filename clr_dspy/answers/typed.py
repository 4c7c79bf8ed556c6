"""Keys of typed answers. A value gets the key of its JSON form, which is what run logs hold."""

import dataclasses
import json
import math
from collections.abc import Mapping, Set
from enum import Enum
from fractions import Fraction

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from clr_dspy.answers.keys import Meaning, compose, rational_value, sequence_value
from clr_dspy.answers.reading import read, read_code

MAX_DEPTH = 60


def typed_key(answer: object) -> Meaning:
    if type(answer) is int:
        return Meaning(rational_value(answer))
    try:
        value = _plain(answer)
        if isinstance(value, str) and isinstance(answer, BaseModel) and hasattr(answer, "code"):
            return read_code(value)  # dspy.Code, whose JSON form is its text
        if isinstance(value, str | bool):
            return read(str(value))
        if isinstance(value, list):
            # JSON has no tuple, so a list may be the gold "[1, 2]" or the gold "(1, 2)".
            items = [_value(item, 1) for item in value]
            return Meaning(sequence_value("[]", items), alias=sequence_value("()", items))
        return Meaning(_value(value, 0))
    except RecursionError:
        return Meaning(f"object {id(answer)}")  # too deep or cyclic: equal to itself alone


@dataclasses.dataclass
class _Foreign:
    """An object without a JSON form."""

    description: str


def _plain(value: object) -> object:
    """Convert the outermost layer of a value to JSON's types."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | int | float | Mapping):
        return value
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Set):
        return _sorted(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    try:
        if isinstance(value, BaseModel):
            return _plain(value.model_dump(warnings=False))  # not mode="json", which shuffles sets
        if hasattr(value, "tolist"):  # NumPy, whose repr leaves items out
            return _plain(value.tolist())
        return to_jsonable_python(value)
    except (ValueError, TypeError):
        return _Foreign(f"{type(value).__qualname__} {value!r}")


def _sorted(items: Set[object]) -> list[object]:
    plain = [_plain(item) for item in items]
    try:
        return sorted(plain)  # type: ignore[type-var]
    except TypeError:
        return sorted(plain, key=lambda item: _value(item, 1))


def _value(value: object, depth: int) -> str:
    """The value of a nested item. Strings here are data, such as ids, and must match exactly."""
    if depth > MAX_DEPTH:
        raise RecursionError
    value = _plain(value)
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int):
        return rational_value(int(value))
    if isinstance(value, float):
        digits = repr(float(value))
        return rational_value(Fraction(digits)) if math.isfinite(value) else read(digits).value
    if isinstance(value, list):
        return sequence_value("[]", [_value(item, depth + 1) for item in value])
    if isinstance(value, Mapping):
        pairs = [compose(":", [_name(name, depth), _value(item, depth + 1)]) for name, item in value.items()]
        return compose("map", sorted(pairs))
    return compose("str", [value]) if isinstance(value, str) else compose("object", [str(value)])


def _name(name: object, depth: int) -> str:
    """A mapping's key as JSON writes it: 1 becomes "1"."""
    name = _plain(name)
    if isinstance(name, bool | float) or (isinstance(name, int) and name.bit_length() < 1000):
        name = json.dumps(name)
    return _value(name, depth + 1)
