"""A reply made of named, typed fields, and the signature under which the solver is asked for them."""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from clr_dspy.answers import answer_key
from clr_dspy.records import Candidate
from clr_dspy.server.forms.schemas import Schema, annotation_of, is_simple
from clr_dspy.server.problems import ApiError

MAX_FIELDS = 200
_THE_ANSWER = re.compile(r"(?:final[_ ]?)?answer", re.IGNORECASE)
# No two solutions would agree on these, so they are taken from the winner and not voted on.
_COMMENTARY = re.compile(
    r"(?:^|[_ ])(?:reasoning|reason|rationale|plan|thought|thinking|explanation|justification|analysis|working"
    r"|evidence|citation|quote|summary|description|comment|note|confidence)s?$|^(?:steps|sources|work|why)$",
    re.IGNORECASE,
)
# Names that the solver's signature has already, or that DSPy and pydantic keep for themselves.
_TAKEN = {"question", "reasoning", "claims", "analysis", "verdicts", "clr", "item", "think", "thinking"}
_TAKEN |= {*dir(dspy.Signature), *dir(type(dspy.Signature))}


@dataclass(frozen=True)
class Field:
    """`is_reasoning` fills the field with the winning solution's text. `bare_as` is that of `annotation_of`."""

    name: str
    schema: Schema
    is_reasoning: bool = False
    bare_as: str | None = None


class Fields:
    """`text_of` writes the values, by field name, as the client reads them.

    `for_dspy` marks DSPy's client, which would pay for a second vote if it could not parse a reply.
    """

    def __init__(
        self,
        question: str,
        fields: Sequence[Field],
        text_of: Callable[[dict[str, Any]], str],
        vote_on: Sequence[str] | None,
        *,
        for_dspy: bool = False,
    ) -> None:
        if len(fields) > MAX_FIELDS:
            raise ApiError(400, "invalid_schema", f"a reply can have at most {MAX_FIELDS} fields")
        asked = [field for field in fields if not field.is_reasoning] or list(fields)
        names = [field.name for field in asked]
        if not set(vote_on or ()) <= set(names):
            message = f"clr.vote_on must name fields of the reply, other than its reasoning: {names}"
            raise ApiError(400, "invalid_value", message, param="clr.vote_on")
        self.question, self.for_dspy = question, for_dspy
        self.vote_on = list(dict.fromkeys(vote_on or deciding(names)))
        self._fields, self._asked, self._text_of = fields, asked, text_of
        self._solver_names = _solver_names(names)

    def module_arguments(self) -> dict[str, Any]:
        """The arguments of `Config.clr` for a vote on these fields."""
        fields: dict[str, Any] = {"question": (str, dspy.InputField())}
        for field in self._asked:
            fields[self._solver_names[field.name]] = (
                annotation_of(field.schema, field.bare_as),
                dspy.OutputField(desc=self._description(field)),
            )
        vote_on = [self._solver_names[name] for name in self.vote_on]
        arguments = {"signature": dspy.make_signature(fields), "vote_on": vote_on}
        if len(vote_on) > 1:
            return {**arguments, "key": _key_by_field}
        return {**arguments, "key": _key_by_deciding_field} if self._asked[0].name == "" else arguments

    def write(self, best: Candidate) -> str:
        given = {name: to_jsonable_python(best.outputs[own]) for name, own in self._solver_names.items()}
        return self._text_of({field.name: given.get(field.name, best.reasoning) for field in self._fields})

    def _description(self, field: Field) -> str:
        what = f"The value of {json.dumps(field.name)}" if field.name else "The JSON"
        how = "alone" if is_simple(field.schema) else "written as valid JSON"
        return f"{what} that the question asks for, {how}."


def deciding(names: Iterable[str]) -> list[str]:
    """The fields to vote on: the one called the answer, or else all but commentary."""
    names = list(names)
    named = [name for name in names if _THE_ANSWER.fullmatch(name)]
    return named or [name for name in names if not _COMMENTARY.search(name)] or names


def holds_reasoning(name: str, schema: Schema) -> bool:
    """Whether a field asks for nothing but what every solution writes anyway."""
    if name != "reasoning" and (name not in ("explanation", "rationale") or "description" in schema):
        return False
    return schema.get("type") == "string" and schema.keys() <= {"type", "title", "description"}


def _solver_names(names: Sequence[str]) -> dict[str, str]:
    """What each field is called in the solver's signature. A lone one is `answer`, as in templates' examples."""
    if len(names) == 1:
        return {names[0]: "answer"}
    usable = re.compile(r"(?!model_|field_\d)[a-z][a-z0-9_]{0,63}")
    return {
        name: name if usable.fullmatch(name) and name not in _TAKEN else f"field_{i}"
        for i, name in enumerate(names, 1)
    }


def _key_by_field(answer: dict[str, Any]) -> Hashable:
    """Compares field by field, so that "1/2" meets "0.5" as it does in a lone answer."""
    return frozenset((name, answer_key(value)) for name, value in answer.items())


def _key_by_deciding_field(answer: Any) -> Hashable:
    if isinstance(answer, dict):
        return _key_by_field({name: answer[name] for name in deciding(answer)})
    return answer_key(answer)
