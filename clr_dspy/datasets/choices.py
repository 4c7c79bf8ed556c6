"""Work out which option a gold stands for, and show the options so that the two agree."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from clr_dspy.answers import matches_gold
from clr_dspy.datasets.golds import Warn
from clr_dspy.datasets.options import Options
from clr_dspy.errors import DataError

# The ways in which a gold can name an option. `--answer-column NAME:WAY` picks one.
WAYS = {
    "label": "an option's label",
    "text": "an option's text",
    "from0": "an option's position from 0",
    "from1": "an option's position from 1",
}
_ONE_LABEL = re.compile(r"(?i:option|choice)?[ _]?\(?([A-Za-z]|\d\d?)\)?\.?|\(?([A-Z])[).:] ?(.+)", re.DOTALL)
_SEVERAL_LABELS = re.compile(r"[A-J](?:[, ]{0,2}[A-J])+")


class Choice(NamedTuple):
    """A row's options and its gold. `numeric` says that the file stores the gold as a number, not as text."""

    options: Options
    gold: str
    numeric: bool = False


def split_way(answer_column: str | None) -> tuple[str | None, str | None]:
    """Split `answer:from1` into the column's name and the way."""
    name, _, way = (answer_column or "").rpartition(":")
    return (name, way) if name and way in WAYS else (answer_column, None)


def labels_of(options: Options) -> Sequence[str]:
    return options.labels or list(ascii_uppercase[: len(options.texts)])


def picked(options: Options, gold: str, way: str) -> list[int]:
    """The positions of the options that the gold names, if it is read in this way."""
    texts, labels = options.texts, labels_of(options)
    if way == "text":
        exact = [at for at, text in enumerate(texts) if text == gold]
        return exact[:1] or [at for at, text in enumerate(texts) if matches_gold(text, gold)][:1]
    if way == "label":
        if one := _ONE_LABEL.fullmatch(gold):
            label = (one[1] or one[2]).upper()
            found = [labels.index(label)] if label in labels else []
            return [at for at in found if not one[3] or matches_gold(one[3], texts[at])]
        marks = re.findall("[A-J]", gold) if _SEVERAL_LABELS.fullmatch(gold) else []
        in_order = marks == sorted(set(marks)) and set(marks) <= set(labels)
        return list(map(labels.index, marks)) if in_order else []
    position = int(gold) - (way == "from1") if re.fullmatch("[0-9]{1,4}", gold) else -1
    return [position] if 0 <= position < len(texts) else []


def read_gold(options: Options, gold: str, way: str) -> tuple[str, list[int]]:
    """The way that fits this gold, the file's own if it does, and the positions that it picks."""
    for each in (way, "label", "text"):
        if gold and (right := picked(options, gold, each)):
            return each, right
    return way, []


def fitting_ways(rows: Sequence[Choice]) -> list[str]:
    """The ways that explain the most golds, provided that is nine in ten."""
    fits = {way: sum(bool(picked(row.options, row.gold, way)) for row in rows) for way in WAYS}
    return [way for way, count in fits.items() if count == max(fits.values()) >= max(1, 0.9 * len(rows))]


def choose_way(rows: Sequence[Choice], column: str, first_mark: str, warn: Warn) -> str:
    """How a file's golds name options. It is judged over many rows: in one, 2 may be a position or a text.

    `first_mark` is "1" where the options stand in columns such as `option1`.
    """
    ways = fitting_ways(rows)
    if not ways:
        return "text" if any(picked(row.options, row.gold, "text") for row in rows) else "label"
    if "label" in ways:
        return "label"
    if first_mark == "1" and "from1" in ways and "from0" in ways:
        ways.remove("from0")
    readings = [[picked(row.options, row.gold, way) for row in rows] for way in ways]
    if all(reading == readings[0] for reading in readings):
        return ways[0]
    flags = " or ".join(f"--answer-column {column}:{way}" for way in ways)
    doubt = f"the answers could be {' or '.join(WAYS[way] for way in ways)}"
    if "from0" not in ways or ("text" in ways and not all(row.numeric for row in rows)):
        raise DataError(f"{doubt}; choose with {flags}")
    warn(f"{doubt}, and were read as positions from 0", f"choose with {flags}")
    return "from0"


def ask(options: Options, gold: str, way: str, *, several: bool, warn: Warn) -> tuple[str, str]:
    """The options as the model sees them, and the gold as the model should give it.

    `several` says that some question of the file has more than one right option.
    """
    texts, labels = options.texts, labels_of(options)
    if len(texts) == 1:
        if gold.isdecimal() and gold not in texts[0]:
            warn("rows whose options could not be told apart", "store them as a list")
        return f"Options:\n{texts[0]}", gold
    used, right = read_gold(options, gold, way)
    if gold and not right:
        warn("rows whose answer is none of their options", "check them, or the --answer-column")
    if len(labels) < len(texts) or (not options.labels and used == "text"):
        lines = [f"- {text}" for text in texts]
        request = "Answer with the text of the right option."
        gold = texts[right[0]] if right and used != "text" else gold
    else:
        lines = [f"({label}) {text}" for label, text in zip(labels, texts, strict=True)]
        noun = "letter" if labels[0].isalpha() else "number"
        request = f"Answer with the {noun} of {'every' if several else 'the'} right option."
        if right:
            gold = ", ".join(labels[at] for at in right)
            # A gold that was stored as text stays right as text, where grading can read "(B) text" both ways.
            both = lines[right[0]]
            if used == "text" and matches_gold(gold, both) and matches_gold(texts[right[0]], both):
                gold = both
    return "\n".join(["Options:", *lines, "", request]), gold


def already_shown(options: Options, question: str) -> bool:
    """Whether the question's own text has each option after its label."""
    return len(options.texts) > 1 and all(
        re.search(rf"(?<!\w){label}[).:]\s*{re.escape(text)}", question) if text in question else False
        for label, text in zip(labels_of(options), options.texts, strict=False)
    )
