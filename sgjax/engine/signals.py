"""Turns Ctrl-C and SIGTERM into an orderly stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from sgjax.errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Yields an event that a signal sets, for work that must be saved before it stops."""
    requested = threading.Event()
    with _handled_by(requested.set):
        yield requested


@contextlib.contextmanager
def stop_at_once(message: str) -> Iterator[None]:
    """Makes a signal raise Interrupted, for work that is saved as it goes."""

    def stop() -> None:
        raise Interrupted(message)

    with _handled_by(stop):
        yield


@contextlib.contextmanager
def _handled_by(handler: Callable[[], None]) -> Iterator[None]:
    """Sends the first signal to `handler`. A second acts as it normally would."""
    if threading.current_thread() is not threading.main_thread():  # Only it may set handlers.
        yield
        return
    previous = {number: signal.getsignal(number) or signal.SIG_DFL for number in _SIGNALS}

    def restore() -> None:
        for number, earlier in previous.items():
            signal.signal(number, earlier)

    def handle(*_: object) -> None:
        restore()
        handler()

    for number in _SIGNALS:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()
