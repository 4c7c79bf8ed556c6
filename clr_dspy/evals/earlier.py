"""Another run as a source of calls, so that only what differs from it is paid for."""

import os
from collections.abc import Sequence
from typing import Any

from clr_dspy.calls.transport import endpoint_id
from clr_dspy.errors import DataError
from clr_dspy.evals.identity import differences
from clr_dspy.evals.log import RunLog
from clr_dspy.evals.log_format import CallLine, ProblemLine
from clr_dspy.evals.program import Program

# The parts of a run's identity that decide what each arm and stage is asked.
_PARTS = {
    ("clr", "solve"): ("solver", "solver prompts", "m", "solve prompt"),
    ("plain", "solve"): ("solver", "solver prompts", "plain prompt"),
    ("clr", "falsify"): ("falsifier", "falsify prompt"),
}


class Earlier:
    """Refuses a run from which no solve could be taken, since all would be paid for again."""

    def __init__(
        self, run: str | os.PathLike[str], identity: dict[str, Any], problems: Sequence[ProblemLine]
    ) -> None:
        self.log = RunLog(run)
        if self.log.header is None:
            raise DataError(f"{self.log.path} holds no run yet")
        logged = self.log.header.identity
        changes = {
            step: list(
                differences("", *({part: side.get(part) for part in parts} for side in (logged, identity)))
            )
            for step, parts in _PARTS.items()
        }
        if changed := changes["clr", "solve"]:
            raise DataError(f"the solves in {self.log.path.parent} cannot be reused: {'; '.join(changed)}")
        if not any(map(self._has, problems)):
            raise DataError(f"{self.log.path.parent} holds none of these problems")
        self._unchanged = {step for step, changed in changes.items() if not changed}

    def calls(self, problem: ProblemLine, repeat: int) -> list[CallLine]:
        """Where a stage's prompt or model differs, only an identical request may find a call of that stage."""
        lines = self.log.trial(problem.id, repeat).calls if self._has(problem) else []
        return [
            line
            if (line.arm, line.call.stage) in self._unchanged
            else line.model_copy(update={"by_place": False})
            for line in lines
        ]

    def keeps(self, line: CallLine, program: Program) -> bool:
        """Whether a call is likely to be reused, as far as can be told without running the program."""
        if line.call.stage != "falsify":
            return line.call.stage == "solve" and (line.arm, "solve") in self._unchanged
        role = program.first.roles().get("falsify")
        return ("clr", "falsify") in self._unchanged and bool(
            role and line.endpoint in map(endpoint_id, role.lms)
        )

    def _has(self, problem: ProblemLine) -> bool:
        return problem.id in self.log.problems and self.log.problems[problem.id].question == problem.question
