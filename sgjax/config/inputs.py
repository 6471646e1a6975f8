"""What a run is computed from, beyond its settings: users' files and code, known by content."""

import abc
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, NotRequired, TypedDict

from etils import epath

from sgjax.config.settings import Settings
from sgjax.errors import UsageError

FAMILY = "family"  # The kind of input that a user's family is.
CODE = "code"  # That of a user's model, optimiser or schedule.
UNEDITED_HINT = (
    "If no value or file that it reads has changed, it may iterate over a set of strings, whose "
    "order follows PYTHONHASHSEED: sort that."
)


class Fingerprint(TypedDict):
    """One input of one run, as digests.

    Attributes:
        name: What the user calls it.
        scoring: Of all that it gives the run.
        training: Of the part that decides the weights, or "" if none does.
        condition: Of something that all seeds share, by which a merge compares directories.
        sources: By flag, that of the source files. It names a folder in `code/`.
        version: Counts the edits of that name in one directory. Runs of two never pool.
        splits: Of each evaluated split.
        trains_on: As `condition`, but of the training examples alone.
        libraries: Their versions, where the other digests depend on them.
        patch: The version of the results that the same source gives. A fix of ours raises it.
        parts: Of the network and of the learning rate, which tell what an edit has changed.
    """

    name: str
    scoring: str
    training: str
    condition: str
    sources: dict[str, str]
    version: NotRequired[int]
    splits: NotRequired[dict[str, str]]
    trains_on: NotRequired[str]
    libraries: NotRequired[str]
    patch: NotRequired[int]
    parts: NotRequired[dict[str, str]]


class Stored(NamedTuple):
    """A run of a directory, as one input sees it. It is `scored` unless unfinished or diverged."""

    run_id: str
    settings: Any
    fingerprint: Fingerprint
    scored: bool
    directory: epath.Path


class Input(abc.ABC):
    """One kind of input. A table that holds several versions of it gets `<kind>_version`."""

    kind: str
    survives_renaming: ClassVar[bool] = False  # Whether runs under other names are rechecked too.

    @abc.abstractmethod
    def fingerprint(self, settings: Any) -> Fingerprint | None:
        """As it is now. None for a run that has no such input."""

    def recheck(self, stored: Stored, asked: Sequence[Any]) -> tuple[Settings, Fingerprint] | None:
        """The stored run's settings and fingerprint as of today, or None if it has changed.

        `asked` holds this command's settings that use one name. A directory may be someone
        else's, so no code is loaded unless they name it.
        """
        try:
            now = self.fingerprint(stored.settings)
        except UsageError:  # What it read is gone, and so cannot have changed.
            return stored.settings, stored.fingerprint
        same = now is not None and now["scoring"] == stored.fingerprint["scoring"]
        return (stored.settings, now) if now and same else None

    @abc.abstractmethod
    def describe_change(self, was: Fingerprint, now: Fingerprint) -> str:
        """Tells the user that stored runs have become an earlier version. The runs may differ."""

    def explain_change(self, stored: Stored, asked: Sequence[Any]) -> str | None:
        """Says what has changed, if computing that very run again shows it. See `recheck`."""
        return None

    def save(
        self,
        settings: Any,
        fingerprint: Fingerprint,
        directory: epath.Path,
        run_id: str,
        tables: dict[str, Any],
    ) -> None:
        """Keeps what it needs beside a finished run's record. It may take some of the `tables`."""
        return


def digest(value: Any, letter: str = "") -> str:
    """Of plain JSON. A letter keeps a spreadsheet from reading 12e45678 as a number."""
    return letter + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:15]


def same_source(was: Fingerprint, sources: Mapping[str, str]) -> bool:
    """Weaker than equal digests, since text does not show the values and files that code reads."""
    return bool(sources) and sources.items() <= was["sources"].items()
