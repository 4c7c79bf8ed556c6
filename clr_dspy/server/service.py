"""Runs the votes: a few at a time, the rest in a bounded queue, each one accounted for."""

import asyncio
import time
from pathlib import PurePath

from clr_dspy.config.schema import Config, Notify
from clr_dspy.errors import ConfigError
from clr_dspy.records import Spend
from clr_dspy.server.answer import Answer, usage_of
from clr_dspy.server.chat import Chat
from clr_dspy.server.forms import is_for_dspy
from clr_dspy.server.limits import Limits
from clr_dspy.server.problems import ApiError
from clr_dspy.server.voter import Job, Voter, vote
from clr_dspy.server.worker import SetUp, Worker

# A vote goes to the worker if its question's characters, times K, exceed this.
LARGE = 3_000_000

Vote = asyncio.Task[Answer | ApiError]


class Service:
    """Used on one event loop, except for `prepare`.

    `notify` gets a line for each vote. `set_up` gives the worker's process the settings that this one has.
    """

    def __init__(self, config: Config, limits: Limits, notify: Notify, set_up: SetUp = None) -> None:
        self.limits, self._notify = limits, notify
        self.max_k = limits.max_k or config.k
        if self.max_k < config.k:
            raise ConfigError(f"max_k is {self.max_k}, which is below k ({config.k})")
        self.model = _served_name(config.solver[0].model)
        self._voter = Voter(config, notify)
        # A second process would load an embedded model again, and its calls would escape the cap.
        alone = config.concurrency or any(lm.embedded for lm in [*config.solver, *(config.falsifier or ())])
        self._worker = None if alone else Worker(config, set_up)
        self._room = asyncio.Semaphore(limits.max_running)
        self._votes: set[Vote] = set()
        self._closing = False

    def load(self) -> dict[str, int]:
        running = min(len(self._votes), self.limits.max_running)
        return {"running": running, "queued": len(self._votes) - running}

    def prepare(self, chat: Chat) -> Job:
        """Refuse the request, or build its module. This calls no model."""
        if (chat.clr.k or 0) > self.max_k:
            raise ApiError(400, "invalid_value", f"clr.k must be at most {self.max_k}", param="clr.k")
        return self._voter.prepare(chat)

    def start(self, job: Job) -> Vote:
        """Begin or queue a vote. Cancelling the task cancels its calls."""
        if self._closing:
            raise shutting_down()
        if len(self._votes) >= self.limits.max_running + self.limits.max_queue:
            message = f"the queue is full ({self.limits.max_queue} requests wait); try again later"
            raise ApiError(429, "queue_full", message, retry=True, headers={"retry-after": "1"})
        task = asyncio.create_task(self._vote(job))
        self._votes.add(task)
        task.add_done_callback(self._votes.discard)
        return task

    def close(self) -> None:
        self._closing = True
        for task in self._votes:
            task.cancel()
        if self._worker:
            self._worker.close()

    async def _vote(self, job: Job) -> Answer | ApiError:
        began, payments = time.monotonic(), list[Spend]()

        def log(words: str) -> Spend:
            billed = sum(payments, Spend())
            cost = (
                f"billed {billed.calls} calls and {billed.tokens} tokens in {time.monotonic() - began:.1f} s"
            )
            self._notify(f"{time.strftime('%F %T')} {cost}: {' '.join(words.split())}")
            return billed

        try:
            async with self._room:
                if self._worker and len(job.form.question) * job.clr.k > LARGE:
                    outcome = await self._worker.vote(job.chat, payments.append)
                else:
                    outcome = await vote(job, payments.append)
        except asyncio.CancelledError:
            billed = log("cancelled; the provider may also bill calls that were in flight")
            if not self._closing:
                raise
            outcome = shutting_down()
        else:
            if isinstance(outcome, Answer):
                log(outcome.summary)
                return outcome
            billed = log(f"{outcome.status} {outcome.cause}")
        outcome.extra["usage"] = usage_of(billed)
        outcome.retry &= not billed.calls
        if is_for_dspy(job.form) and not outcome.retry and (outcome.status == 429 or outcome.status >= 500):
            outcome.status = 424  # DSPy ignores x-should-retry, and would pay for the vote four times.
        return outcome


def shutting_down() -> ApiError:
    return ApiError(503, "shutting_down", "the server is shutting down", retry=True)


def _served_name(model: str) -> str:
    """The name by which clients of the upstream know the model, and never a local path."""
    if model.endswith(".gguf"):
        return PurePath(model).name
    return model.removeprefix("hosted_vllm/").removeprefix("openai/")
