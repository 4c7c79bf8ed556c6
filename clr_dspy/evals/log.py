"""Reads a run log. Only an index stays in memory; calls are read from disk a trial at a time."""

import json
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from clr_dspy.errors import DataError
from clr_dspy.evals.log_format import (
    LINE,
    VERSION,
    Arm,
    CallLine,
    HeaderLine,
    Line,
    PlanLine,
    ProblemLine,
    log_path,
)
from clr_dspy.records import Call, Spend, Stage, Step, Usage

Sample = tuple[Step, Step | None]


def is_final(call: Call) -> bool:
    """Whether the call is settled. An outage says nothing about the model, so it is made again."""
    failure = call.failure
    if failure and failure.cause == "rejected" and not (call.tokens or call.reply or call.billed):
        # A prompt too long for the model will stay so. Other refusals, such as of a setting, may be mended.
        return failure.message.startswith("ContextWindowExceededError")
    return not (failure and failure.cause in ("outage", "cancelled"))


@dataclass(frozen=True)
class LoggedTrial:
    """The settled calls of one problem in one repeat."""

    problem: ProblemLine
    repeat: int
    steps: dict[tuple[Arm, Stage, int], Step]
    version: int = VERSION

    def samples(self, arm: Arm) -> list[Sample]:
        """Each solve with its check, if one was made, up to the first solve that is still missing."""
        samples: list[Sample] = []
        while solve := self.steps.get((arm, "solve", len(samples))):
            samples.append((solve, self.steps.get((arm, "falsify", len(samples)))))
        return samples


class _Problems(Mapping[str, ProblemLine]):
    """A log's problems by id. A question can be long, so each is read from disk when asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offsets: dict[str, int] = {}

    def __getitem__(self, problem: str) -> ProblemLine:
        offset = self.offsets[problem]
        with self.path.open("rb") as file:
            file.seek(offset)
            return ProblemLine.model_validate_json(file.readline())

    def __iter__(self) -> Iterator[str]:
        return iter(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets)


class RunLog:
    """A run as it stood when opened. A last line that was torn by a crash is ignored."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = log_path(Path(path))
        self.header: HeaderLine | None = None
        self.plans: list[PlanLine] = []
        self.outages: Counter[str] = Counter()  # Each problem's calls that were not settled.
        self.problems = _Problems(self.path)
        self.usage = Usage.of([])
        self.size = 0  # Bytes up to the end of the last whole line.
        self._offsets: dict[tuple[str, int], array[int]] = defaultdict(lambda: array("q"))
        try:
            with self.path.open("rb") as file:
                for number, raw in enumerate(file, 1):
                    if line := self._parse(raw, number):
                        self._index(line, len(raw))
                    elif raw.endswith(b"\n"):
                        self.size += len(raw)
        except FileNotFoundError:
            raise DataError(f"there is no run log at {self.path}") from None

    @property
    def plan(self) -> PlanLine | None:
        return self.plans[-1] if self.plans else None

    def trial(self, problem: str, repeat: int) -> LoggedTrial:
        steps: dict[tuple[Arm, Stage, int], Step] = {}
        with self.path.open("rb") as file:
            for offset in self._offsets.get((problem, repeat), ()):
                file.seek(offset)
                line = CallLine.model_validate_json(file.readline())
                if is_final(line.call):
                    steps[line.arm, line.call.stage, line.call.index] = Step(
                        call=line.call, candidate=line.candidate
                    )
        return LoggedTrial(
            self.problems[problem], repeat, steps, self.header.version if self.header else VERSION
        )

    def trials(self) -> Iterator[LoggedTrial]:
        """Every planned trial, finished or not, problem by problem."""
        for problem in self.problems:
            for repeat in range(self.plan.repeats if self.plan else 0):
                yield self.trial(problem, repeat)

    def _parse(self, raw: bytes, number: int) -> Line | None:
        if not raw.strip():
            return None
        if self.header is None:
            self._check_version(raw)
        try:
            return LINE.validate_json(raw)
        except ValidationError:
            if not raw.endswith(b"\n"):
                return None
            advice = "; delete that line, and its call will be made again" if self.header else ""
            raise DataError(f"{self.path}, line {number} is damaged{advice}") from None

    def _check_version(self, raw: bytes) -> None:
        opening = b'{"type":"clr-dspy-run"'
        if not opening.startswith(raw[: len(opening)].rstrip(b"\0")):
            raise DataError(f"{self.path} is not a clr-dspy run log")
        try:
            version = json.loads(raw).get("version")
        except ValueError:
            return
        if version != VERSION:
            raise DataError(
                f"{self.path} has format version {version}; this release reads {VERSION}, so upgrade"
            )

    def _index(self, line: Line, length: int) -> None:
        if isinstance(line, CallLine):
            self._offsets[line.problem, line.repeat].append(self.size)
            self.outages[line.problem] += not is_final(line.call)
            spend = Spend.of([line.call])
            billed = self.usage.billed + spend if line.call.billed else self.usage.billed
            self.usage = Usage(used=self.usage.used + spend, billed=billed)
        elif isinstance(line, ProblemLine):
            self.problems.offsets[line.id] = self.size
        elif isinstance(line, PlanLine):
            self.plans.append(line)
        else:
            self.header = line
        self.size += length
