"""Rate limiters of the shapes that providers use. Each is asked whether to admit a request at a time."""

import math
from collections import deque


class FixedWindow:
    def __init__(self, allowed, seconds=1):
        self.allowed, self.seconds, self.window, self.used = allowed, seconds, None, 0

    def wait(self, now):
        """0 if the request is admitted, or else the seconds until one would be."""
        if (window := now // self.seconds) != self.window:
            self.window, self.used = window, 0
        self.used += 1
        return 0 if self.used <= self.allowed else (window + 1) * self.seconds - now


class SlidingWindow:
    def __init__(self, allowed, seconds=1):
        self.seconds, self.times = seconds, deque([-math.inf] * allowed, maxlen=allowed)

    def wait(self, now):
        if (wait := self.times[0] + self.seconds - now) > 0:
            return wait
        self.times.append(now)
        return 0


class TokenBucket:
    def __init__(self, rate, size):
        self.rate, self.size, self.tokens, self.at = rate, size, size, -math.inf

    def wait(self, now):
        self.tokens, self.at = min(self.size, self.tokens + (now - self.at) * self.rate), now
        if self.tokens < 1:
            return (1 - self.tokens) / self.rate
        self.tokens -= 1
        return 0
