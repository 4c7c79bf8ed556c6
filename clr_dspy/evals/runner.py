"""Makes a run's missing calls under one concurrency cap, logging each as it ends."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from clr_dspy.calls.journal import QuestionJournal
from clr_dspy.errors import ConfigError
from clr_dspy.evals.log import LoggedTrial, is_final
from clr_dspy.evals.log_format import Arm, CallLine, PlanLine
from clr_dspy.evals.log_writer import RunWriter
from clr_dspy.evals.scoring import is_full, policies, score
from clr_dspy.method import Stages, decide
from clr_dspy.planning import Budget, Policy
from clr_dspy.records import Call, Candidate, Failure, Stage, Step
from clr_dspy.stages.steps import Sampler, drawing_from
from clr_dspy.voting import ballot_of

# Gives the sampler of an arm, a question and a repeat.
Samplers = Callable[[Arm, str, int], Sampler]

# With no reply in between, this many failed calls end the run, and this many set one problem aside.
_FAILURES_IN_A_ROW = 16
_FAILURES_OF_A_PROBLEM = 8


class Progress(NamedTuple):
    """Trials that are finished, of all; how many of them CLR got right; and the tokens in the log."""

    done: int
    total: int
    right: int
    tokens: int


class Runner:
    """A fault or a cap stops new calls. Those in flight are still awaited and logged, since they are paid for."""

    def __init__(
        self,
        log: RunWriter,
        plan: PlanLine,
        samplers: Samplers,
        concurrency: int,
        cap: Budget,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        self.log, self.plan, self.samplers, self.cap, self.on_progress = log, plan, samplers, cap, on_progress
        self.halted: str | None = None
        self.error: Exception | None = None
        self.last_outage: str | None = None
        self._slots = asyncio.Semaphore(concurrency)
        self._open_trials = asyncio.Semaphore(concurrency)
        self._started = time.monotonic()
        self._failures: Counter[str] = Counter()
        self._in_flight = self._done = self._right = self._total = 0

    async def run(self, problems: Sequence[str]) -> None:
        self._total = len(problems) * self.plan.repeats
        self._report()
        order = [(problem, repeat) for repeat in range(self.plan.repeats) for problem in problems]
        # Problems that have failed go last, so that those which always fail cannot hold up the rest.
        order.sort(key=lambda key: self.log.outages[key[0]])
        trials = (self.log.trial(*key) for key in order)
        async with asyncio.TaskGroup() as group:
            for trial in trials:
                if not self._count(trial):
                    await self._open_trials.acquire()
                    # A trial opens only once the calls of earlier ones have left the queue, so they end in order.
                    async with self._slots:
                        if self._must_stop():
                            return
                    group.create_task(self._run_trial(trial))
                await asyncio.sleep(0.001)

    async def _run_trial(self, trial: LoggedTrial) -> None:
        try:
            with self._keeping_errors():
                await asyncio.gather(*(self._run_arm(trial, *arm) for arm in policies(self.plan).items()))
                self._count(trial)
        finally:
            self._open_trials.release()

    async def _run_arm(self, trial: LoggedTrial, arm: Arm, policy: Policy) -> None:
        with self._keeping_errors():
            live = self.samplers(arm, trial.problem.question, trial.repeat)
            ballot = lambda c: ballot_of(c, policy.exponent, policy.unreadable)  # noqa: E731
            stages = drawing_from(_Resumed(self, trial, arm, live), Stages(None, None, ballot))  # type: ignore[arg-type]
            await decide(policy, stages, QuestionJournal(None, policy.budget))

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        """An error that went further would cancel the calls in flight."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def _count(self, trial: LoggedTrial) -> bool:
        if scored := score(trial, self.plan):
            self._done += 1
            self._right += scored.votes["clr"].correct
            self._report()
        return scored is not None

    def _report(self) -> None:
        if self.on_progress:
            with self._keeping_errors():
                self.on_progress(Progress(self._done, self._total, self._right, self.log.usage.used.tokens))

    async def make(self, trial: LoggedTrial, arm: Arm, call: Callable[[], Awaitable[Step]]) -> Step | None:
        """Make one call and log it, unless the run is stopping."""
        async with self._slots:
            if self._must_stop() or self._failures[trial.problem.id] >= _FAILURES_OF_A_PROBLEM:
                return None
            self._in_flight += 1
            try:
                step = await call()
                candidate = step.candidate and self._for_the_log(step.candidate)
                line = self.log.append(
                    CallLine(
                        problem=trial.problem.id,
                        repeat=trial.repeat,
                        arm=arm,
                        call=step.call,
                        candidate=candidate,
                    )
                )
            except Exception as error:
                self.error = self.error or error
                return None
            finally:
                self._in_flight -= 1
        self._watch(trial.problem.id, line.call)
        self._report()
        return Step(call=line.call, candidate=line.candidate)

    def _for_the_log(self, candidate: Candidate) -> Candidate:
        weight = ballot_of(candidate, self.plan.policy.exponent, self.plan.policy.unreadable).weight
        return candidate.model_copy(update={"reasoning": "", "analysis": "", "weight": float(weight)})

    def _watch(self, problem: str, call: Call) -> None:
        """Give up when the provider keeps failing, rather than run through every problem."""
        if is_final(call) or not call.failure:
            self._failures.clear()
            return
        self._failures[problem] = min(self._failures[problem] + 1, _FAILURES_OF_A_PROBLEM)
        self.last_outage = call.failure.message
        if self._failures.total() >= _FAILURES_IN_A_ROW:
            self.halted = "outage"

    def _must_stop(self) -> bool:
        used, cap = self.log.usage.used, self.cap
        if cap.dollars is not None and used.cost is None:
            self.error = self.error or ConfigError(
                "a call in this run has no price, so a dollar cap cannot be kept"
            )
        reached = {
            "calls": cap.calls is not None and used.calls + self._in_flight >= cap.calls,
            "tokens": cap.tokens is not None and used.tokens >= cap.tokens,
            "dollars": cap.dollars is not None and (used.cost or 0) >= cap.dollars,
            "seconds": cap.seconds is not None and time.monotonic() - self._started >= cap.seconds,
        }
        self.halted = self.halted or next((name for name, hit in reached.items() if hit), None)
        return bool(self.halted or self.error)


@dataclass
class _Resumed:
    """Serves the calls that the log has, and makes the others."""

    runner: Runner
    trial: LoggedTrial
    arm: Arm
    live: Sampler
    broken: bool = False

    async def solve(self, index: int) -> Step:
        return await self._step("solve", index, lambda: self.live.solve(index))

    async def check(self, candidate: Candidate) -> Step:
        return await self._step("falsify", candidate.index, lambda: self.live.check(candidate))

    async def _step(self, stage: Stage, index: int, call: Callable[[], Awaitable[Step]]) -> Step:
        key = (self.arm, stage, index)
        if key in self.trial.steps:
            return self.trial.steps[key]
        # After an outage a stopping rule or budget would ask for calls that the finished trial may not need.
        if not self.broken or is_full(self.runner.plan.policy):
            step = await self.runner.make(self.trial, self.arm, call)
            if step and is_final(step.call):
                self.trial.steps[key] = step
                return step
        self.broken = True
        failure = Failure(stage=stage, index=index, cause="cancelled", message="left for the next start")
        return Step(call=Call(stage=stage, index=index, failure=failure))
