"""A reply in JSON, asked for by a schema, by JSON mode, or in the words of the prompt."""

import json
import re
from typing import Any

from clr_dspy.server.chat import Chat
from clr_dspy.server.forms.fields import Field, Fields, holds_reasoning
from clr_dspy.server.forms.schemas import Schema, fits, prepared

# "Reply in JSON", "your answer must be valid JSON" and "return only a JSON object", each at a sentence's start.
_ASKS_FOR_JSON = re.compile(
    r"(?:^|[.?!:;,] |\b(?:and|then|please|must|should|always|only) )[-*\s]{0,4}"
    r"(?:(?:respond|reply|answer|return|output|format|give|provide|write|put|(?:your|the) (?:final )?"
    r"(?:answer|response|reply|output))(?: [\w-]+){0,5}? (?:in|as|with|using|be)|return|output|use)"
    r"(?: (?:only|just|a|an|one|single|valid|raw|strict|plain|this|the|following)){0,4} JSON\b",
    re.IGNORECASE | re.MULTILINE,
)
_SHOWN_KEY = re.compile(r"""[{,]\s{0,20}["'](\w{1,64})["'] ?:|\b(?:key|field)s? ["'`](\w{1,64})["'`]""")
# An object with only these keywords is fully described by its properties.
_OF_A_RECORD = {"type", "properties", "required", "additionalProperties", "title", "description"}


def json_form(chat: Chat) -> Fields | None:
    if (given := chat.response_format.json_schema.schema_) is not None:
        schema = prepared(given)
        question = f"{chat.question}\n\nThe answer is described by this JSON schema:\n{as_json(schema)}"
        if not (fields := fields_of(schema)):
            return Fields(question, [Field("", schema)], _whole, chat.clr.vote_on)

        def text_of(values: dict[str, Any]) -> str:
            absent = {name for name, part in schema["properties"].items() if not fits(None, part)}
            return as_json({k: value for k, value in values.items() if value is not None or k not in absent})

        return Fields(question, fields, text_of, chat.clr.vote_on)

    prompt = chat.excerpt()
    if chat.response_format.type == "text" and not _ASKS_FOR_JSON.search(prompt):
        return None
    # A solution that gives a bare value still votes, unless the prompt shows several keys to put it under.
    keys = {shown or named for shown, named in _SHOWN_KEY.findall(prompt)} or {"answer"}
    kinds = ["object", "array"] if chat.response_format.type == "text" else "object"
    field = Field("", {"type": kinds}, bare_as=keys.pop() if len(keys) == 1 else None)
    return Fields(chat.question, [field], _whole, chat.clr.vote_on)


def fields_of(schema: Schema) -> list[Field]:
    """An object's properties, each of which may be null if it is not required. None for any other schema."""
    properties = schema.get("properties", {})
    if (
        schema.get("type") != "object"
        or not schema.keys() <= _OF_A_RECORD
        or not set(schema.get("required", ())) <= properties.keys()
        or not all(name and isinstance(part, dict) for name, part in properties.items())
        or '"$ref": ' in json.dumps(schema)
    ):
        return []
    return [
        Field(
            name, part if name in schema.get("required", ()) else nullable(part), holds_reasoning(name, part)
        )
        for name, part in properties.items()
    ]


def nullable(schema: Schema) -> Schema:
    return schema if fits(None, schema) else {"anyOf": [schema, {"type": "null"}]}


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _whole(values: dict[str, Any]) -> str:
    """The field with no name is the whole reply."""
    return as_json(values[""])
