"""The errors that launchers print as a line or two, without a traceback."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake that the user can fix. The message names the value and the remedy."""


class OutOfMemory(MemoryError):
    """A wave does not fit on its devices."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the sweep, and its progress was saved."""


def shown(text: str) -> str:
    """A flag's value, fit for one line."""
    return text if text.isprintable() and len(text) <= 60 else ascii(text[:60])


def did_you_mean(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence proposing the closest known word, with a leading space, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""
