"""The exporter process: takes batches of history on stdin, and answers once their spans arrived.

It keeps nothing between batches, so it can be killed at any time.
"""

import gc
import logging
import os
import sys
import threading
from queue import SimpleQueue

import msgspec

from statemachine.observability.batches import LENGTH, Batch, Receipt, framed
from statemachine.observability.delivery import Collector
from statemachine.observability.spans import Trace
from statemachine.observability.transports import Refusal


def export(batch: Batch, collector: Collector) -> Receipt:
    spans: list[bytes] = []
    cursors = [
        Trace(stretch, batch.outlines[stretch.outline], batch.payloads, spans).read(stretch.rows)
        for stretch in batch.stretches
    ]
    try:
        refused = collector.send(spans)
    except Refusal as error:
        return Receipt(trouble=str(error))
    return Receipt(cursors, len(spans) - refused, refused)


def _listen(batches: SimpleQueue[bytes]) -> None:
    """On a thread, so that the server's end is noticed in the middle of a request too."""
    read = sys.stdin.buffer.read
    while len(length := read(LENGTH.size)) == LENGTH.size:
        batches.put(read(LENGTH.unpack(length)[0]))
    os._exit(0)


def main() -> None:
    logging.disable()  # the server reports trouble, once
    batches: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(batches,), daemon=True).start()
    gc.freeze()
    gc.set_threshold(50_000)
    collector = None
    while True:
        try:
            batch = msgspec.msgpack.decode(batches.get(), type=Batch)
            collector = collector or Collector()
            receipt = export(batch, collector)
        except Exception as error:
            receipt = Receipt(trouble=f"the exporter failed with {error!r}")
        sys.stdout.buffer.write(framed(receipt))
        sys.stdout.buffer.flush()
        if receipt.trouble:
            gc.collect()  # the errors of a failed request hold its body in cycles
