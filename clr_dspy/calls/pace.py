"""Finds the rate that an endpoint allows, from the requests that it took before it refused one."""

import math
from collections.abc import Iterable

# A rate that is only a guess doubles this often.
_DOUBLING_SECONDS = 0.5
# A measured rate doubles only after this many times the last pause, since each refusal costs such a pause.
_PAUSES_TO_DOUBLE = 25
_LONGEST_TO_DOUBLE_SECONDS = 60.0
# Requests that could not leave on time, because the process was busy, may catch up by this much.
_CATCH_UP_SECONDS = 0.1


class Pace:
    """Spaces out the requests of one run, from the end of a pause to the next refusal, ever faster.

    The first run after a refusal speeds up quickly, which measures the endpoint's rate. Later runs start just
    below that rate. If the endpoint has taken about a pause's worth of requests at once, they start with as many.
    """

    def __init__(
        self, before: "Pace | None", accepted: Iterable[float], refused_at: float, pause: float
    ) -> None:
        """`before` paced the run that ended at `refused_at`. `accepted` says when the requests were sent."""
        self.start: float = refused_at  # The gate moves it to the end of the pause.
        self._counted_at = refused_at
        span = max(1.0, pause)
        taken = sum(sent_at > refused_at - span for sent_at in accepted)
        self._doubling: float | None = None  # Set once the rate is measured.
        self._rate, self._burst = max(taken, 2) / span, taken
        if before and taken > 2:
            ran = max(refused_at - before.start, 0.0)
            if before._bursts and ran < span / 2:
                self._rate = max(self._rate, 0.9 * before._rate)
            else:
                # The sooner the refusal came, the further the run was above the limit.
                margin = min(0.8 + 0.05 * ran / span, 0.95)
                self._rate = max(margin * self._rate, before._rate_after(ran) / 2)
                self._burst = before._burst
            self._doubling = min(_PAUSES_TO_DOUBLE * pause, _LONGEST_TO_DOUBLE_SECONDS)
        self._bursts: bool = self._doubling is not None and self._burst >= 0.7 * self._rate * span
        self._credit = max(1.0, self._rate * pause) if self._bursts else 1.0

    def delay(self, now: float) -> float:
        """0 if a request may leave, or else the seconds until it is worth asking again."""
        if now < self.start:
            return self.start - now
        rate = self._rate_after(now - self.start)
        earned = self._credit + rate * (now - max(self._counted_at, self.start))
        self._credit = max(self._credit, min(earned, 1 + rate * _CATCH_UP_SECONDS))
        self._counted_at = now
        return 0.0 if self._credit > 0.999 else min((1 - self._credit) / rate, _DOUBLING_SECONDS)

    def sent(self) -> None:
        self._credit -= 1

    def _rate_after(self, seconds: float) -> float:
        doublings = (seconds / self._doubling) ** 3 if self._doubling else seconds / _DOUBLING_SECONDS
        return self._rate * math.pow(2, min(doublings, 30))
