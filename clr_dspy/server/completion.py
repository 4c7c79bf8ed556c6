"""The shapes of a reply on `/v1/chat/completions`."""

import json
import time
import uuid
from dataclasses import dataclass, field

from clr_dspy.server.answer import Answer, Json, usage_of
from clr_dspy.server.problems import ApiError


@dataclass(frozen=True)
class Completion:
    """One reply, whole or in chunks."""

    model: str
    include_usage: bool
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, answer: Answer) -> Json:
        message = {"role": "assistant", "content": answer.content, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": answer.finish_reason}
        return {
            **self._head("chat.completion"),
            "choices": [choice],
            "usage": usage_of(answer.used),
            "clr": answer.clr,
        }

    def opening(self) -> str:
        return _event(self._chunk({"role": "assistant", "content": ""}))

    def closing(self, outcome: Answer | ApiError) -> str:
        events = [outcome.body()] if isinstance(outcome, ApiError) else self._last_chunks(outcome)
        return "".join(map(_event, events)) + "data: [DONE]\n\n"

    def _last_chunks(self, answer: Answer) -> list[Json]:
        chunks = [
            *(self._chunk({"content": delta}) for delta in answer.deltas),
            {**self._chunk({}, answer.finish_reason), "clr": answer.clr},
        ]
        if self.include_usage:
            chunks.append({**self._chunk({}), "choices": [], "usage": usage_of(answer.used)})
        return chunks

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        usage = {"usage": None} if self.include_usage else {}
        return {**self._head("chat.completion.chunk"), "choices": [choice], **usage}

    def _head(self, kind: str) -> Json:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.model}


def _event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"
