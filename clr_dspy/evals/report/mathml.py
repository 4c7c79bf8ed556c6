"""Turns one untrusted LaTeX formula into MathML that can hold nothing but mathematics.

latex2mathml passes on what `\\href`, `\\style` and `\\text` are given, so its tree is written out again here,
with only the elements, attributes and values listed below.
"""

import html
import re
from functools import lru_cache
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

MAX_FORMULA = 2000
_SHORT = 24  # A longer formula is split after its operators, since browsers do not wrap MathML.
_BREAKS = frozenset("=<>≤≥≠≡≈+−,⇒⟹")

_TOKENS = frozenset(["mi", "mn", "mo", "mtext"])
_LAYOUT = re.compile(
    "m(row|frac|sqrt|root|style|padded|space|enclose|table|tr|td|sub|sup|subsup|under|over|underover)"
)
_LENGTH = r"0|-?[0-2](\.\d+)?(em|ex|px|pt)"
_ATTRIBUTES = {
    **dict.fromkeys(["accent", "displaystyle", "fence", "movablelimits", "stretchy"], "true|false"),
    **dict.fromkeys(["linethickness", "lspace", "maxsize", "minsize", "rspace", "width"], _LENGTH),
    "columnalign": "left|center|right",
    "form": "prefix|infix|postfix",
    "mathvariant": "normal",
    "notation": "box|updiagonalstrike",
    "scriptlevel": "[012]",
}
# A macro can expand without bound.
_MACRO = re.compile(r"\\(def|(re)?newcommand|newenvironment|DeclareMathOperator)")


@lru_cache(maxsize=256)
def mathml(latex: str, display: bool = False) -> str | None:
    """None if the formula cannot be shown whole, such as one with an unknown command."""
    if len(latex) > MAX_FORMULA or _MACRO.search(latex):
        return None
    # To LaTeX a bare % starts a comment, which would hide the rest of "50% of x".
    latex = re.sub(r"(?<!\\)%", r"\\%", latex).replace("{aligned}", "{align*}").replace("{align}", "{align*}")
    try:
        pieces = [""]
        for child in convert_to_element(latex, display="block" if display else "inline")[0]:
            is_sign = not pieces[-1] or pieces[-1].endswith("(</mo>")  # The minus of "= -1" or "(-1)".
            pieces[-1] += _written(child)
            if len(latex) > _SHORT and not is_sign and html.unescape(child.text or "") in _BREAKS:
                pieces.append("")
    except Exception:  # The converter's errors share no base class, and bad input also trips built-in ones.
        return None
    start = '<math displaystyle="true">' if display else "<math>"
    return "".join(f"{start}{piece}</math>" for piece in pieces if piece) or None


def _written(element: Element) -> str:
    tag, text = element.tag, html.unescape(element.text or "")
    if not (tag in _TOKENS or _LAYOUT.fullmatch(tag)) or re.match(r"\\[a-zA-Z]", text):
        raise ValueError(f"cannot show {text or tag}")
    if tag == "mi" and text.isalpha() and len(text) > 1:  # A function such as sin needs a gap after it.
        return f'<mo lspace="0.1em" rspace="0.17em">{text}</mo>'
    kept = "".join(
        f' {name}="{value}"'
        for name, value in element.items()
        if name in _ATTRIBUTES and re.fullmatch(_ATTRIBUTES[name], value)
    )
    return f"<{tag}{kept}>{html.escape(text)}{''.join(map(_written, element))}</{tag}>"
