"""Gives a scripted server token counts that follow its texts, and a prefix cache."""

import time
from bisect import bisect
from dataclasses import replace

from tests.support.server import Reply, honest, solution


def text_of(request):
    contents = (message["content"] for message in request.body["messages"])
    return "".join(c if isinstance(c, str) else "".join(part["text"] for part in c) for c in contents)


def shared_length(one, other):
    return bisect(range(1, min(len(one), len(other)) + 1), False, key=lambda n: one[:n] != other[:n])


def varied(request):
    """Each solution has claims of its own."""
    if request.stage == "falsify":
        return honest(request)
    return solution("42", [f"true step {request.number}.{i}" for i in range(5)] * (request.stage == "solve"))


def document(tokens, name="Clause"):
    return "".join(f"{name} {i:06} binds both parties hereto.\n" for i in range(tokens // 10))[: 4 * tokens]


class Caching:
    """A script around another. A prompt is cached only once a request that had it has been answered."""

    def __init__(self, script=varied, delay=0.0, bytes_per_token=4, caches=True):
        self.script, self.delay, self.bytes_per_token, self.caches = script, delay, bytes_per_token, caches
        self.answered = {}  # When each prompt's first reply leaves.
        self.counts = []  # Each reply's input tokens, and how many of them were cached.

    def __call__(self, request):
        reply, prompt, now = self.script(request), text_of(request), time.monotonic()
        reply = reply if isinstance(reply, Reply) else Reply(reply, delay=self.delay)
        if reply.status != 200:
            return reply
        known = [other for other, at in self.answered.items() if at <= now and other[:2000] == prompt[:2000]]
        same = max((shared_length(prompt, other) for other in known), default=0)
        read, cached, wrote = (int(n / self.bytes_per_token) for n in (len(prompt), same, len(reply.text)))
        cached *= cached >= 1024  # The providers' usual minimum.
        if self.caches:
            self.answered[prompt] = min(now + reply.delay, self.answered.get(prompt, float("inf")))
        self.counts.append((read, cached))
        usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
        return replace(reply, body={"usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}}})

    @property
    def full_readings(self):
        return sum(cached < read / 2 for read, cached in self.counts)

    @property
    def cached_tokens(self):
        return sum(cached for _, cached in self.counts)
