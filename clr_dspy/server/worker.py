"""A second process for the votes on large prompts.

Each call renders, hashes and encodes its prompt in Python, which for 4 MB keeps every other thread waiting.
"""

import asyncio
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from clr_dspy.config.schema import Config
from clr_dspy.records import Spend
from clr_dspy.server.answer import Answer
from clr_dspy.server.chat import Chat
from clr_dspy.server.problems import ApiError, api_error
from clr_dspy.server.voter import Paid, Voter, vote

SetUp = Callable[[Config], None] | None
# What the worker says about a vote: any number of payments, then its outcome.
_News = Spend | Answer | ApiError


class Worker:
    """Used on one event loop. The process starts with the first vote, and again if it has died."""

    def __init__(self, config: Config, set_up: SetUp) -> None:
        self._config, self._set_up = config, set_up
        self._numbers = itertools.count()
        self._process: _Process | None = None

    async def vote(self, chat: Chat, paid: Paid) -> Answer | ApiError:
        """Cancelling this cancels the vote's calls."""
        if not self._process or self._process.ended:
            try:
                self._process = _Process(self._config, self._set_up)
            except OSError as error:
                return api_error(error)
        process, number = self._process, next(self._numbers)
        inbox = process.inboxes[number] = asyncio.Queue()
        process.pipe.send(number, chat)
        try:
            while isinstance(news := await inbox.get(), Spend):
                paid(news)
            return news
        finally:
            del process.inboxes[number]
            process.pipe.send(number, None)

    def close(self) -> None:
        if self._process:
            self._process.child.kill()


class _Pipe:
    """Carries messages about numbered votes. Sending never waits for the other end."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._sender = connection, ThreadPoolExecutor(1)

    def send(self, number: int, message: object) -> None:
        self._sender.submit(self._connection.send, (number, message))

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Blocks for each message, until the other process ends."""
        with suppress(EOFError, OSError):
            while True:
                yield self._connection.recv()


class _Process:
    """The server's side of one worker process."""

    def __init__(self, config: Config, set_up: SetUp) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        self.child = context.Process(target=_work, args=(theirs, config, set_up), daemon=True)
        with theirs:
            self.child.start()
        self.pipe, self.ended = _Pipe(ours), False
        self.inboxes: dict[int, asyncio.Queue[_News]] = {}
        threading.Thread(target=self._listen, args=(asyncio.get_running_loop(),), daemon=True).start()

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # The server has stopped, and its loop is closed.
            for number, news in self.pipe:
                loop.call_soon_threadsafe(self._deliver, number, news)
            loop.call_soon_threadsafe(self._end)

    def _deliver(self, number: int, news: _News) -> None:
        if number in self.inboxes:
            self.inboxes[number].put_nowait(news)

    def _end(self) -> None:
        self.ended = True
        for number in self.inboxes:
            self._deliver(number, ApiError(500, "internal_error", "the process for large prompts has died"))


def _work(connection: Connection, config: Config, set_up: SetUp) -> None:
    """The worker's side. A chat starts a vote, and None cancels it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then ends this process.
    if set_up:
        set_up(config)
    pipe, voter, loop = _Pipe(connection), Voter(config), asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    async def answer(number: int, chat: Chat) -> None:
        try:
            outcome = await vote(voter.prepare(chat), lambda spend: pipe.send(number, spend))
        except Exception as error:
            outcome = api_error(error)
        pipe.send(number, outcome)

    votes: dict[int, Future[None]] = {}
    for number, chat in pipe:
        if chat:
            votes[number] = asyncio.run_coroutine_threadsafe(answer(number, chat), loop)
        else:
            votes.pop(number).cancel()
    os._exit(0)  # The server is gone, so no further call may be paid for.
