"""Sends encoded spans to the collector, and finds those that it will never take."""

import time

from statemachine import otel
from statemachine.observability import otlp, transports
from statemachine.observability.transports import Refusal

REQUEST_BYTES = 1 << 20  # well below what collectors take by default
PAUSES = (0.5, 2.0)  # before asking a busy collector again; later tries are the server's
LONGEST_HOLD = 300.0  # that a collector's Retry-After is obeyed for


class Collector:
    def __init__(self) -> None:
        self._transport = transports.connect()
        self._request = otlp.requests(dict(otel.resource().attributes))
        self._limit = REQUEST_BYTES
        self._held_until = 0.0

    def send(self, spans: list[bytes]) -> int:
        """Returns how many the collector will never take, which must not hold up the rest.

        Raises Refusal, perhaps after some have arrived.
        """
        start = refused = 0
        while start < len(spans):
            end, size = start + 1, len(spans[start])
            while end < len(spans) and size + len(spans[end]) <= self._limit:
                size += len(spans[end])
                end += 1
            refused += self._sift(spans[start:end])
            start = end
        return refused

    def _sift(self, spans: list[bytes]) -> int:
        """Halves what is refused, down to the spans that are at fault."""
        request = self._request(spans)
        try:
            return min(self._post(request), len(spans))
        except Refusal as refusal:
            if refusal.fault not in ("size", "content"):
                raise
            if refusal.fault == "size" and len(spans) > 1:
                self._limit = min(self._limit, len(request) // 2)
        if len(spans) == 1:
            # What refuses even a request with no spans, such as the wrong server, says nothing
            # of this one.
            self._post(self._request([]))
            return 1
        half = len(spans) // 2
        return self._sift(spans[:half]) + self._sift(spans[half:])

    def _post(self, request: bytes) -> int:
        if time.monotonic() < self._held_until:
            raise Refusal("asked for a pause", "busy")
        pauses = list(PAUSES)
        while True:
            try:
                return self._transport(request)
            except Refusal as refusal:
                if refusal.fault != "busy":
                    raise
                if not pauses or refusal.retry_after > PAUSES[-1]:
                    self._held_until = time.monotonic() + min(refusal.retry_after, LONGEST_HOLD)
                    raise
                time.sleep(max(pauses.pop(0), refusal.retry_after))
