"""Sends a vote's outcome to the client, whole or as a stream, and cancels the vote if the client leaves."""

import asyncio
import json
from typing import Protocol

from fastapi.responses import Response
from starlette.types import Receive, Scope, Send

from clr_dspy.server.answer import Answer, Json
from clr_dspy.server.problems import ApiError
from clr_dspy.server.service import Vote, shutting_down

# A stream starts this late, so that a quick failure can still have a status of its own.
_HOLD_SECONDS = 1.0
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx would hold the keep-alives back.
]


class Reply(Protocol):
    """A route's shapes: the whole body, or the events with which a stream opens and closes."""

    def whole(self, answer: Answer) -> Json: ...

    def opening(self) -> str: ...

    def closing(self, outcome: Answer | ApiError) -> str: ...


class Delivery(Response):
    """Streams if `keep_alive`, the seconds between signs of life, is given."""

    def __init__(self, vote: Vote, reply: Reply, keep_alive: float | None) -> None:
        super().__init__()
        self._vote, self._reply, self._keep_alive = vote, reply, keep_alive

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        delivery = asyncio.create_task(self._deliver(scope, receive, send))
        departure = asyncio.create_task(_disconnect(receive))
        try:
            await asyncio.wait([delivery, departure], return_when=asyncio.FIRST_COMPLETED)
            if delivery.done():
                delivery.result()
        finally:
            for task in (self._vote, delivery, departure):
                task.cancel()

    async def _deliver(self, scope: Scope, receive: Receive, send: Send) -> None:
        outcome = await self._outcome(self._keep_alive and min(self._keep_alive, _HOLD_SECONDS))
        if isinstance(outcome, ApiError):
            await outcome.response()(scope, receive, send)
        elif outcome and not self._keep_alive:
            body = json.dumps(self._reply.whole(outcome))
            await Response(body, media_type="application/json")(scope, receive, send)
        else:
            await self._stream(send)

    async def _stream(self, send: Send) -> None:
        async def write(text: str, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await write(self._reply.opening())
        while (outcome := await self._outcome(self._keep_alive)) is None:
            await write(": keep-alive\n\n")
        await write(self._reply.closing(outcome), more=False)

    async def _outcome(self, seconds: float | None) -> Answer | ApiError | None:
        await asyncio.wait([self._vote], timeout=seconds)
        if self._vote.cancelled():
            return shutting_down()
        return self._vote.result() if self._vote.done() else None


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
