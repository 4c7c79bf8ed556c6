"""Put a row's question together from its columns: passages, then the question, then the options."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from clr_dspy.datasets import choices
from clr_dspy.datasets.answer_column import AnswerColumns
from clr_dspy.datasets.choices import Choice
from clr_dspy.datasets.columns import ABSENT, Columns, Row, find, is_filled, listed, listing, named_column
from clr_dspy.datasets.golds import Warn, all_agree, gold_of
from clr_dspy.datasets.options import OptionColumns, Options, option_columns, options_of, shuffled_in
from clr_dspy.datasets.passages import PASSAGES, any_text, headed, passage_of, question_of
from clr_dspy.datasets.values import plain, shown, text_of
from clr_dspy.errors import DataError

_HINT = "(--question-column names the columns to ask with)"
_SOLUTIONS = ("solution", "rationale", "explanation", "reasoning")


def main_columns(columns: Columns, sample: Sequence[Row]) -> list[str]:
    """The columns that the user named as the question, or else those with its usual names."""
    named = [named_column(sample, name, "question") for name in columns.question_names(sample[0])]
    if main := named or columns.choose("question", sample):
        return main
    raise DataError(
        f"no question column among {listing(sample[0])}; name the right one with --question-column"
    )


def question_like(row: Row) -> list[str]:
    """The columns that look like a part of the question."""
    return [*_passage_names(row), *option_columns(row).names]


def one_gold(golds: dict[str, str], meaning: Callable[[str], object] = lambda gold: None) -> str:
    """The first of a row's golds, which must all be one answer or have one `meaning`."""
    if not all_agree(list(golds.values())):
        meanings = list(map(meaning, golds.values()))
        if not all(each and each == meanings[0] for each in meanings):
            rivals = " or ".join(f"{shown(name)} ({shown(gold)})" for name, gold in golds.items())
            raise DataError(f"the answer could be column {rivals}; choose with --answer-column")
    return next(iter(golds.values()), "")


class QuestionReader:
    """Reads every question of a file in the way that its first rows, `sample`, call for.

    `used` gathers the columns that were shown to the model. `way` is how golds name options, if any do.
    `numbered` says that the model must answer with a number, so that options cannot go by letter.
    """

    def __init__(
        self,
        columns: Columns,
        sample: Sequence[Row],
        main: Sequence[str],
        answers: AnswerColumns,
        way: str | None,
        warn: Warn,
        *,
        numbered: bool = False,
    ) -> None:
        self._numbered = numbered
        self.used: dict[str, None] = {}
        self._answers, self._warn = answers, warn
        self._named: Sequence[str] = () if columns.question is None else main
        self._main: Sequence[str] = () if self._named else main
        elsewhere = (*answers.names, *self._main, *columns.inputs, columns.solutions or "")
        self._barred = set(map(plain, elsewhere))
        if not self._named:
            passages = {name for row in sample for name in _passage_names(row)}
            self._barred |= {plain(name) for name in passages if self._holds_solutions(name, sample)}
        rows = self._choices(sample)
        first = self._option_columns(sample[0])
        if not self._named and first.shape == "each" and not _are_options(first, rows):
            self._barred |= set(map(plain, first.names))
            rows = []
        self.way = way or (choices.choose_way(rows, answers.names[0], first.first, warn) if rows else "")
        self._several = any(len(choices.picked(row.options, row.gold, self.way)) > 1 for row in rows)

    def read(self, row: Row, golds: dict[str, str]) -> tuple[str, str]:
        """The whole question, and the gold as an answer to it."""
        columns = self._option_columns(row)
        text = self._named_text(row, columns) if self._named else self._usual_text(row)
        options = self._options(row, columns)
        if not options.texts or (columns.shape == "wrong" and not golds):
            return text, one_gold(golds)
        self.used |= dict.fromkeys(columns.names)
        way = self.way or "label"
        if self._numbered and way in ("from0", "from1"):
            start = int(way == "from1")
            options = options._replace(labels=[str(start + at) for at in range(len(options.texts))])
        if columns.shape == "wrong":
            gold = one_gold(golds)
            # The stored text, since a tidied one would stand out among the wrong options.
            stored = find(row, next(iter(golds)))
            gold, way = text_of(stored) if isinstance(stored, str) else gold, "text"
            options = shuffled_in(gold, options, text)
        else:
            gold = one_gold(golds, lambda gold: choices.read_gold(options, gold, way)[1])
        if columns.shape != "wrong" and choices.already_shown(options, text):
            options = options._replace(labels=choices.labels_of(options))
            return text, choices.ask(options, gold, way, several=self._several, warn=self._warn)[1]
        asked, gold = choices.ask(options, gold, way, several=self._several, warn=self._warn)
        return f"{text}\n\n{asked}".strip(), gold

    def _named_text(self, row: Row, options: OptionColumns) -> str:
        names = [name for name in self._named if name not in options.names]
        if len(self._named) == 1 and names:
            return self._question(row, names)
        self.used |= dict.fromkeys(names)
        text = "\n\n".join(filter(None, (headed(name, _cell(row, name, any_text)) for name in names)))
        if names and not text:
            raise DataError(f"the question in {listed(names)} is empty; fill it in or drop the row {_HINT}")
        return text

    def _usual_text(self, row: Row) -> str:
        # An `instruction` beside an `input` is the first half of the question, not a rival.
        lead = [name for name in self._main if plain(name) == "instruction" and is_filled(row, name)]
        rest = [name for name in self._main if name not in lead and is_filled(row, name)]
        if not (lead and rest):
            lead, rest = [], list(self._main)
        question = self._question(row, rest)
        if question.isdecimal() and not lead:
            raise DataError(
                f"the question is only a number, {shown(question)}; "
                f"name one of {listing(row)} with --question-column"
            )
        parts = []
        for name in (*lead, *self._allowed(_passage_names(row))):
            if passage := _cell(row, name, passage_of):
                self.used[name] = None
                # A short passage may occur in the question by chance.
                if passage != question and (len(passage) < 20 or passage not in question):
                    parts.append(headed(name, passage))
        return "\n\n".join([*parts, headed(rest[0], question)])

    def _question(self, row: Row, names: Sequence[str]) -> str:
        """The text that these columns hold. Where several are filled, they must agree."""
        if all(find(row, name) is ABSENT for name in names):
            raise DataError(f"no question column {shown(names[0])} among {listing(row)} {_HINT}")
        texts = {text: name for name in names if (text := _cell(row, name, question_of))}
        if not texts:
            raise DataError(
                f"the question in column {shown(names[0])} is empty; fill it in or drop the row {_HINT}"
            )
        if len(texts) > 1:
            rivals = " or ".join(f"{shown(name)} ({shown(text)})" for text, name in texts.items())
            raise DataError(f"the question could be column {rivals}; name one or both with --question-column")
        self.used |= dict.fromkeys(name for name in names if is_filled(row, name))
        return next(iter(texts))

    def _allowed(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if plain(name) not in self._barred]

    def _option_columns(self, row: Row) -> OptionColumns:
        # ARC's own files keep the options inside the question.
        inside = [f"{name}.choices" for name in self._named or self._main if plain(name) == "question"]
        names = self._named or self._allowed(row)
        return option_columns([*(name for name in inside if is_filled(row, name)), *names])

    def _options(self, row: Row, columns: OptionColumns) -> Options:
        values = [None if (value := find(row, name)) is ABSENT else value for name in columns.names]
        try:
            return options_of(columns, values)
        except DataError as error:
            raise DataError(f"column {listed(columns.names)} {error} {_HINT}") from None

    def _choices(self, sample: Sequence[Row]) -> list[Choice]:
        """The rows whose gold names one of their options, it seems."""
        found = []
        for row in sample:
            columns = self._option_columns(row)
            with suppress(DataError):
                options = self._options(row, columns)
                if len(options.texts) > 1 and columns.shape != "wrong" and (gold := self._answers.peek(row)):
                    found.append(
                        Choice(options, gold, not isinstance(find(row, self._answers.names[0]), str))
                    )
        return found

    def _holds_solutions(self, name: str, sample: Sequence[Row]) -> bool:
        """Whether a column with a passage's name mostly copies the solution, or marks the gold as its answer."""
        rows = [row for row in sample if is_filled(row, name)]
        count = 0
        for row in rows:
            value = find(row, name)
            with suppress(DataError):
                copied = any(value == find(row, other) for other in (*self._answers.names, *_SOLUTIONS))
                count += copied or (isinstance(value, str) and gold_of(value) == self._answers.peek(row))
        return count > len(rows) / 2


def _passage_names(row: Row) -> list[str]:
    return sorted((name for name in row if plain(name) in PASSAGES), key=lambda n: PASSAGES.index(plain(n)))


def _are_options(columns: OptionColumns, rows: Sequence[Choice]) -> bool:
    """Columns `a` and `b` may be a problem's numbers, and `answer1` and `answer2` its answers: the golds tell."""
    ways = choices.fitting_ways(rows)
    if columns.stem in ("answer", "sol"):
        return bool(ways) and ("text" not in ways or all(len(set(r.options.texts)) > 2 for r in rows))
    return bool(columns.stem or ways or len(columns.names) > 3)


def _cell(row: Row, name: str, convert: Callable[[object], str]) -> str:
    value = find(row, name)
    try:
        return "" if value is ABSENT else convert(value)
    except DataError as error:
        raise DataError(f"column {shown(name)} {error} {_HINT}") from None
