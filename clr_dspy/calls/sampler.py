"""Makes the solves and checks of one question."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy

from clr_dspy.calls.exchange import Reader, TraceEntry, ask
from clr_dspy.records import BY_MODEL, Call, Candidate, Stage, Step, Verdict
from clr_dspy.replies import numbered
from clr_dspy.signatures.reading import UnusableReplyError, read_check, read_solution


@dataclass(frozen=True)
class Role:
    """A predictor, and the LMs that take turns at it."""

    predictor: dspy.Predict
    lms: Sequence[dspy.BaseLM]


@dataclass
class LiveSampler:
    """`rollout` names a set of samples: another value draws fresh ones, the same value finds them cached."""

    roles: dict[Stage, Role]
    inputs: dict[str, Any]
    m: int
    vote_on: Sequence[str] = ()
    rollout: object = None
    config: dict[str, Any] = field(default_factory=dict)
    traces: dict[tuple[Stage, int], TraceEntry] = field(default_factory=dict)

    async def solve(self, index: int) -> Step:
        candidate = None

        def read(reply: str, truncated: bool) -> dict[str, Any]:
            nonlocal candidate
            if truncated:
                raise UnusableReplyError("truncated", "the reply was cut off")
            candidate = read_solution(
                reply, self.roles["solve"].predictor.signature, self.vote_on, self.m, index
            )
            claims = {"claims": numbered(candidate.claims)} if self.m else {}
            return {"reasoning": candidate.reasoning, **candidate.outputs, **claims}

        call = await self.ask("solve", index, self.inputs, read, self.m)
        return Step(call=call, candidate=candidate)

    async def check(self, candidate: Candidate) -> Step:
        """The falsifier sees the inputs and the claims, nothing else."""
        count = len(candidate.claims)
        analysis, verdicts = "", [Verdict(status="unreadable")] * count

        def read(reply: str, truncated: bool) -> dict[str, Any]:
            nonlocal analysis, verdicts
            analysis, verdicts = read_check(reply, count, truncated=truncated)
            if all(verdict.status == "unreadable" for verdict in verdicts):
                raise UnusableReplyError("unreadable", "the reply has no readable verdict")
            lines = (f"{verdict.status.upper()}: {verdict.reason}".removesuffix(": ") for verdict in verdicts)
            return {"analysis": analysis, "verdicts": numbered(lines)}

        inputs = {**self.inputs, "claims": numbered(candidate.claims)}
        call = await self.ask("falsify", candidate.index, inputs, read, count)
        if call.lost:
            verdicts = [Verdict(status="unchecked")] * count
        verdicts = [verdict.model_copy(update={"source": BY_MODEL}) for verdict in verdicts]
        update = {"analysis": analysis, "verdicts": verdicts + candidate.verdicts[count:]}
        return Step(call=call, candidate=candidate.model_copy(update=update))

    async def ask(
        self, stage: Stage, index: int, inputs: dict[str, Any], read: Reader, claim_count: int
    ) -> Call:
        """Make one call with the stage's predictor and this sample's LM, and keep its trace."""
        role = self.roles[stage]
        call, entry = await ask(
            role.predictor,
            role.lms[index % len(role.lms)],
            inputs,
            read,
            stage=stage,
            index=index,
            rollout=self.rollout,
            config=self.config,
            claim_count=claim_count,
        )
        if entry:
            self.traces[stage, index] = entry
        return call
