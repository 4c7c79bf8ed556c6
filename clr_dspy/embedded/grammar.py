"""A GBNF grammar that holds a small model to the reply's layout."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

# Left to itself, a small model gives a bare verdict, which is noise. After these words it has to do the working.
WORKING_OPENS = "According to the problem, "

# "<" is allowed only as a comparison, so that a tag can do nothing but close the field. Lines have a length
# limit because a small model that has lost its way may never end one.
_RULES = rf"""
char ::= [^<\r\n] | "<" [ =0-9]
line ::= [^<\r\n ] char{{0,300}}
paragraph ::= [^<\r\n] char* "\n"
text ::= paragraph ("\n"? paragraph)*
verdict ::= line [.,:;] " " ("VALID" | "REFUTED")
worked ::= "{WORKING_OPENS}" line "\nVerdict: " ("VALID" | "REFUTED")
"""


def reply_grammar(shape: Sequence[Mapping[str, Any]], instructions: str) -> str:
    """`shape` lists the fields in order: a name, a kind, and a count for claims and verdicts.

    Where the `instructions` quote WORKING_OPENS, each verdict follows its own working and there is no analysis.
    Any other template, such as a copy of the first release's `small`, gets an analysis and one line a verdict.
    """
    items = {"claims": "line", "verdicts": "verdict"}
    if f"`{WORKING_OPENS}`" in instructions and any(field["kind"] == "verdicts" for field in shape):
        items["verdicts"] = "worked"
        shape = [field for field in shape if field["name"] != "analysis"]
    fields = [
        f"{_literal('<' + field['name'] + '>', 1)} {_body(field, items)} {_literal('</' + field['name'] + '>')}"
        for field in shape
    ]
    return "root ::= " + f" {_literal('', 2)} ".join(fields) + _RULES


def _body(field: Mapping[str, Any], items: Mapping[str, str]) -> str:
    kind = field["kind"]
    if kind == "text":
        return "text"
    if kind == "line":
        return r'line "\n"'
    return " ".join(rf'"{number}. " {items[kind]} "\n"' for number in range(1, field["count"] + 1))


def _literal(text: str, newlines: int = 0) -> str:
    return json.dumps(text + "\n" * newlines, ensure_ascii=False)
