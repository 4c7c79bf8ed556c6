"""Find the gold answer in a cell."""

import re
from collections.abc import Callable, Sequence

from clr_dspy.answers import group_answers
from clr_dspy.datasets.values import by_plain_name, is_blank, shown, text_of, unpacked
from clr_dspy.errors import DataError

Warn = Callable[[str, str], None]
"""Takes a kind of doubt, and what to do about it."""

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{|\s+(\d+|[A-Za-z])(?=\s*\$))")
_BRACE = re.compile(r"\\.|[{}]")
_FINAL_LINE = re.compile(r"(?<!#)####(?!#)([^#\n]*)\Z")
_ANSWER_IS = re.compile(r"\banswer(?: is\b:?|:)(?:\*\*)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
# Three zeros are left alone: 1.000 is a thousand in much of Europe.
_WHOLE = re.compile(r"(-?)([0-9]+)(?:\.00?)?")
_SENTENCE = re.compile(r"\b[^\W\d]{2,} [^\W\d]{2,} [^\W\d]{2,}")
_PRINTED = re.compile(r"""\s*+(?:array\(|(?:[\[{(]\s*+){1,2}(?:['"]|np\.))""")  # by Python or NumPy
_PLACEHOLDERS = {"nan", "null", "<na>", "#n/a"}
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SPREADSHEET_DAMAGE = re.compile(
    rf"\d\d?-{_MONTH}|{_MONTH}-\d\d|-?\d[.,]\d{{5}}E\+\d\d|#(?:NAME\?|VALUE!|REF!|NUM!|DIV/0!)"
)
# Where an object keeps its answer: SQuAD, TriviaQA, DROP, and others' plain wrappers.
_ANSWER_KEYS = ("text", "value", "number", "spans", "answer", "groundtruth", "target")


def is_prose(text: str) -> bool:
    return bool(_SENTENCE.search(text))


def gold_of(
    value: object,
    *,
    worked: bool = False,
    decimal_comma: bool = False,
    alternatives: bool = False,
    warn: Warn | None = None,
) -> str:
    """The final answer in a cell, or "" if the cell is empty.

    `worked` says that the cell probably holds a whole solution; `decimal_comma`, that 2,5 may mean 2.5;
    `alternatives`, that each item of a list is right by itself.
    """
    items, quoted = _items(value)
    golds = [gold for item in items if (gold := _one_gold(item, worked, decimal_comma))]
    if len(golds) <= 1:
        return "".join(golds)
    groups = group_answers(golds)
    if len(groups) > 1 and not (alternatives or quoted):
        raise DataError(
            f"holds several answers, {shown(golds)}, which may be alternatives or parts of one; take the "
            "first by adding .0 to the column's name, or give a --metric or a --signature that answers with a list"
        )
    if len(groups) > 1 and warn:
        warn("rows with several right answers, of which the commonest is the gold", "a --metric sees all")
    return golds[max(groups, key=len)[0]]


def all_agree(golds: Sequence[str]) -> bool:
    """Whether these are one answer. Scripts that tidy golds often strip their spaces."""
    return len({"".join(gold.split()) for gold in golds}) <= 1 or len(group_answers(golds)) == 1


def stated_answer(solution: str) -> str | None:
    """The answer on a solution's last line, after `####` or after words such as "The answer is"."""
    if final := _FINAL_LINE.search(solution):
        answer = final[1].strip()
        return answer.replace(",", "") if _THOUSANDS.fullmatch(answer) else answer
    *before, rest = _ANSWER_IS.split(solution.rpartition("\n")[2])
    answer = re.split(r"\.\s+(?=[A-Z])", rest)[0].strip().removesuffix(".").strip("* ")
    return answer if before and answer and not is_prose(answer) else None


def _items(value: object) -> tuple[list[object], bool]:
    """The answers in a cell, and whether they are quotes from a passage, so that each is right by itself."""
    # Text such as [1, 2] is an interval, unless its items are in quotes.
    if isinstance(value, str) and _PRINTED.match(value):
        inner = unpacked(value, tuples=True)
        if not isinstance(inner, dict) or by_plain_name(inner).keys() & _ANSWER_KEYS:
            value = inner
    if isinstance(value, dict):
        parts = by_plain_name(value)
        if key := next((key for key in _ANSWER_KEYS if not is_blank(parts.get(key))), None):
            return _items(parts[key])[0], key == "text"
    if isinstance(value, list):
        found = [_items(item) for item in value]
        return [item for items, _ in found for item in items], any(quoted for _, quoted in found)
    return [value], False


def _one_gold(value: object, worked: bool, decimal_comma: bool) -> str:
    text = text_of(value)
    stated = stated_answer(text)
    if stated is not None and _FINAL_LINE.search(text):
        text, worked = stated, False
    if boxes := _boxes(text):
        if not all_agree(boxes):
            raise DataError(f"has {len(boxes)} different \\boxed answers")
        text = boxes[-1]
    elif stated is not None and is_prose(text):
        text = stated
    elif worked and is_prose(text):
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


def _boxes(text: str) -> list[str]:
    """What each box holds, without repeats."""
    found = []
    position = 0
    while box := _BOX.search(text, position):
        position = box.end()
        if box[1]:
            found.append(box[1])
            continue
        depth = 1
        for brace in _BRACE.finditer(text, box.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                break
        else:
            raise DataError("has a \\boxed answer whose brace is never closed")
        found.append(text[box.end() : brace.start()].strip())
        position = brace.end()
    return list(dict.fromkeys(found))
