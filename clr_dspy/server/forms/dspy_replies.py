"""Writes field values as DSPy's `XMLAdapter` and `ChatAdapter` read them."""

import re
from collections.abc import Collection
from typing import Any
from xml.sax.saxutils import quoteattr

from clr_dspy.server.forms.json_mode import as_json


def as_tags(values: dict[str, Any], nested: Collection[str]) -> str:
    """The fields named in `nested` become nested tags. Other lists and objects are JSON."""
    names = "|".join(map(re.escape, values))
    # In a value, the end of one field followed by the start of another would be read as just that.
    forged = re.compile(rf"</(?=(?:{names})\s*>\s*<(?:{names})[\s/>])")

    def element(tag: str, value: Any, expand: bool, key: str = "") -> str:
        if value is None:
            return f"<{tag}{key} />"
        if expand and isinstance(value, list):
            body = "\n".join(element("item", item, True) for item in value)
        elif expand and isinstance(value, dict):
            body = "\n".join(
                element(name, item, True)
                if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name != "entry"
                else element("entry", item, True, f" key={quoteattr(name)}")
                for name, item in value.items()
            )
        else:
            body = forged.sub("</ ", _as_text(value))
        return f"<{tag}{key}>\n{body}\n</{tag}>"

    return "\n\n".join(element(name, value, name in nested) for name, value in values.items())


def as_sections(values: dict[str, Any], optional_text: Collection[str]) -> str:
    """A null among `optional_text` is left out, since the adapter would read it as the word "null"."""
    sections = [
        # In a value, a marker would start another field.
        f"[[ ## {name} ## ]]\n" + re.sub(r"\[\[ ## (\w+) ## \]\]", r"[[ \1 ]]", _as_text(value))
        for name, value in values.items()
        if value is not None or name not in optional_text
    ]
    return "\n\n".join([*sections, "[[ ## completed ## ]]"])


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, str | bool) else as_json(value)
