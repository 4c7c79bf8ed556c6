"""Turn the text of an answer into its key, trying the most specific reading first."""

import re
from functools import lru_cache

from clr_dspy.answers.code import code_key, has_indented_line, has_statement, unfence
from clr_dspy.answers.keys import Meaning, digest, rational_value
from clr_dspy.answers.notation import normalise, unwrap
from clr_dspy.answers.quantities import statement_key
from clr_dspy.answers.sentences import sentence_key
from clr_dspy.answers.text import choice_key, named_math, split_choice, text_key

MAX_CHARS = 2000

_INTEGER = re.compile(r"-?[0-9]+")


def read(text: str) -> Meaning:
    body, marked_as_code = unfence(text)
    return read_code(body) if marked_as_code else _read_unmarked(body)


read_cached = lru_cache(maxsize=16384)(read)


def read_code(code: str) -> Meaning:
    """The key of text known to be code. One line may also pool with the same line given as plain text."""
    key = code_key(code)
    if "\n" in code.strip() or (plain := _read_unmarked(code)) == key:
        return key
    return key._replace(alias=plain.value)


def _read_unmarked(written: str) -> Meaning:
    text = written.strip()
    if len(text) > MAX_CHARS:
        return code_key(written) if "\n" in text else Meaning(f"long {digest(text)}")
    if _INTEGER.fullmatch(text):
        return Meaning(rational_value(int(text)))
    if has_statement(text):
        return code_key(written)
    text = unwrap(normalise(text)) or text
    if len(text) > MAX_CHARS:  # some characters normalise to many
        return Meaning(f"long {digest(text)}")
    # Indentation means nothing in a formula. In other text it may: this could be YAML, or any language.
    indented = has_indented_line(written)
    if not indented and (explained := split_choice(text)):
        choice, option = explained
        detail = _read_value(option) or text_key(option)
        alias = "" if detail.label or choice_key(option) else detail.value
        return choice._replace(unit=repr(detail), alias=alias)
    return _read_value(text) or (code_key(written) if indented else text_key(text))


def _read_value(text: str) -> Meaning | None:
    return choice_key(text) or statement_key(named_math(text)) or sentence_key(text)
