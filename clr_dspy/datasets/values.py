"""Turn the value of one cell into a question, a gold answer or an id."""

import re
import reprlib
from decimal import Decimal

from clr_dspy.errors import DataError

_BOX = re.compile(r"\\boxed\s*\{")
_BRACE = re.compile(r"\\.|[{}]")
_FINAL_LINE = re.compile(r"(?<!#)####(?!#)([^#\n]*)\Z")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
# Three zeros are left alone: 1.000 is a thousand in much of Europe.
_WHOLE = re.compile(r"(-?)([0-9]+)(?:\.00?)?")
_SENTENCE = re.compile(r"\b[^\W\d]{2,} [^\W\d]{2,} [^\W\d]{2,}")
_FIXED_SPACE = re.compile(r"[\u00a0\u202f]")
_PLACEHOLDERS = {"nan", "null", "<na>", "#n/a"}
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SPREADSHEET_DAMAGE = re.compile(
    rf"\d\d?-{_MONTH}|{_MONTH}-\d\d|-?\d[.,]\d{{5}}E\+\d\d|#(?:NAME\?|VALUE!|REF!|NUM!|DIV/0!)"
)


def shown(value: object) -> str:
    """A value as it may stand in a one-line message: short, with control characters escaped."""
    if isinstance(value, str):
        return repr(value if len(value) <= 40 else value[:37] + "...")
    return reprlib.repr(value)


def is_blank(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(is_blank, value.values()))
    if isinstance(value, list):
        return all(map(is_blank, value))
    if isinstance(value, str):
        return not value.strip()
    return value is None or value != value  # NaN


def text_of(value: object) -> str:
    """A single value as text; numbers are written out in full."""
    if is_blank(value):
        return ""
    if isinstance(value, str):
        if re.search("[\ud800-\udfff]", value):
            raise DataError("holds half of a Unicode surrogate pair")
        return _FIXED_SPACE.sub(" ", value).replace("\r\n", "\n").strip()
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, float) and abs(value) >= 2**53:
        raise DataError(f"holds {value!r}, a float too large to be exact; store it as text")
    if isinstance(value, int | float | Decimal):
        number = Decimal(str(value))
        if abs(number.adjusted()) > 100:
            return str(number)
        return re.sub(r"\.0+\Z", "", f"{number:f}")
    raise DataError(f"holds {shown(value)}, which is not one text or number")


def question_of(value: object) -> str:
    """Plain text, or the user's turn in a list of chat messages."""
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)) or is_blank(value):
        return text_of(value)
    messages = [{key.strip().casefold(): part for key, part in item.items()} for item in value]
    turns = [m.get("content") for m in messages if str(m.get("role")).strip().casefold() == "user"]
    if len(turns) != 1:
        raise DataError(f"holds a chat with {len(turns)} user messages, where a question needs one")
    content = turns[0]
    if not isinstance(content, list):
        return text_of(content)
    if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        raise DataError("holds a chat message with parts that are not text")
    return "\n".join(text_of(part.get("text")) for part in content)


def gold_of(value: object, *, worked: bool = False, decimal_comma: bool = False) -> str:
    """The final answer in a cell.

    `worked` says the cell probably holds a whole solution; `decimal_comma`, that 2,5 may mean 2.5.
    """
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    text = text_of(value)
    if final := _FINAL_LINE.search(text):
        text = final[1].strip()
        if _THOUSANDS.fullmatch(text):
            text = text.replace(",", "")
    if boxes := _boxes(text):
        if len(boxes) > 1:
            raise DataError(f"has {len(boxes)} different \\boxed answers")
        text = boxes.pop()
    elif worked and not final and _SENTENCE.search(text):
        raise DataError(f"holds a worked solution ({shown(text)}) with no \\boxed or #### answer")
    elif decimal_comma and re.fullmatch(r"-?[\d.]+,\d+", text):
        raise DataError(
            f"holds {shown(text)}, which may be a decimal, a list or thousands; "
            "write it like 2.5, like '2, 5' or like 2500"
        )
    if _SPREADSHEET_DAMAGE.fullmatch(text):
        raise DataError(f"holds {shown(text)}, which looks rewritten by a spreadsheet; retype it as text")
    if whole := _WHOLE.fullmatch(text):
        return whole[1] + (whole[2].lstrip("0") or "0")
    return "" if text.casefold() in _PLACEHOLDERS else text


def _boxes(text: str) -> set[str]:
    found = set()
    position = 0
    while box := _BOX.search(text, position):
        depth = 1
        for brace in _BRACE.finditer(text, box.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                break
        else:
            raise DataError("has a \\boxed answer whose brace is never closed")
        found.add(text[box.end() : brace.start()].strip())
        position = brace.end()
    return found
