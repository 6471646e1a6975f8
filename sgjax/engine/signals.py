"""Turns Ctrl-C and SIGTERM into a request that the trainer honours between chunks."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yields an event that the first signal sets. A second signal acts as it normally would."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # Only it may set handlers.
        yield requested
        return
    previous = {number: signal.getsignal(number) or signal.SIG_DFL for number in _SIGNALS}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def request(*_: Any) -> None:
        requested.set()
        restore()

    for number in _SIGNALS:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()
