"""Finds a command's runs among those that a directory holds, by what they are."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from sgjax.config.identity import identity_of, key, training_key
from sgjax.config.inputs import Fingerprint, Input, Stored, digest
from sgjax.config.runs import FamilySpec, Run
from sgjax.config.settings import Settings, from_record, specs
from sgjax.store import migrations, submissions
from sgjax.store.checkpoints import Checkpoints
from sgjax.store.directory import Store
from sgjax.store.records import Entry, Record

Share = Callable[[Callable[[], Any]], Any]  # Calls a function on process 0.

_logger = logging.getLogger(__name__)


class _Index(TypedDict):
    """All that a host without the directory must know to name runs."""

    ids: dict[str, str]  # By key.
    taken: dict[str, None]  # Every id. A set would not be JSON.
    bare: list[str]  # The ids that only the migrations can match to a run.
    versions: dict[str, dict[str, int]]  # The latest, by kind and name.


class Catalog:
    """Matches runs to stored ones. An input's first use rechecks the stored runs that have it.

    Those that come out the same belong to its latest version, with this command's runs. The
    others stay behind as an earlier one. The store holds these changes until a sweep saves them.
    """

    def __init__(
        self, family: FamilySpec, store: Store, inputs: Sequence[Input], share: Share
    ) -> None:
        self._family = family
        self._store = store
        self._inputs = inputs
        self._share = share
        self._index: _Index | None = None
        self._checked: set[str] = set()
        self._entries: dict[str, Entry] | None = None
        self._finished: dict[str, bool] = {}  # Whether each has scores.
        self._changed: set[tuple[str, str]] = set()  # Run ids, with the kind that has changed.
        self._versions: dict[str, dict[str, int]] = {source.kind: {} for source in inputs}

    def identify(self, runs: Sequence[Run]) -> list[Run]:
        """The runs with their inputs, and each with its stored id if it has one."""
        runs = [dataclasses.replace(run, inputs=self._fingerprints(run.settings)) for run in runs]
        used = {
            repr((kind, fingerprint["name"], fingerprint["sources"]))
            for run in runs
            for kind, fingerprint in run.inputs.items()
        }
        if self._index is None or not used <= self._checked:
            self._index = self._share(lambda: self._recheck(runs))
            self._checked |= used
        return [self._named(run, self._index) for run in runs]

    def _fingerprints(self, settings: Settings) -> dict[str, Fingerprint]:
        return {
            source.kind: found for source in self._inputs if (found := source.fingerprint(settings))
        }

    def _named(self, run: Run, index: _Index) -> Run:
        inputs = {
            kind: fingerprint | {"version": index["versions"][kind][fingerprint["name"]]}
            for kind, fingerprint in run.inputs.items()
        }
        identity = identity_of(self._family, run.settings, inputs)
        own = key(self._family, identity)
        name = (
            index["ids"].get(own)
            or migrations.unfinished_id(self._family, run, index["bare"])
            or free_id(own, index["taken"])
        )
        return dataclasses.replace(run, id=name, inputs=inputs)

    def _recheck(self, runs: Sequence[Run]) -> _Index:
        self._store.check_holds(self._family)
        waves = Checkpoints(self._store.directory / "checkpoints").waves()
        if self._entries is None:
            records = self._store.records()
            self._finished = {record["run_id"]: record["status"] == "done" for record in records}
            holders = (*submissions.read(self._store.directory), *waves)
            unfinished = (entry for holder in holders for entry in holder.runs)  # type: ignore[attr-defined]
            self._entries = {entry["run_id"]: entry for entry in (*unfinished, *records)}
        for source in self._inputs:
            asked: dict[str, list[Run]] = collections.defaultdict(list)
            for run in (run for run in runs if source.kind in run.inputs):
                asked[run.inputs[source.kind]["name"]].append(run)
            self._recheck_input(source, asked, self._entries)
        changed = {run_id for run_id, _ in self._changed}
        usable = (entry for entry in self._entries.values() if entry["run_id"] not in changed)
        ordered = sorted(usable, key=lambda e: (e["run_id"] in self._finished, _versions(e)))
        in_waves = [run_id for wave in waves for run_id in wave.run_ids]
        return _Index(
            ids={key(self._family, entry): entry["run_id"] for entry in ordered},
            taken=dict.fromkeys([*in_waves, *self._entries]),
            bare=[name for name in migrations.bare_ids(waves) if name not in self._entries],
            versions=self._versions,
        )

    def _recheck_input(
        self, source: Input, asked: Mapping[str, Sequence[Run]], entries: dict[str, Entry]
    ) -> None:
        groups: dict[tuple[str, int], list[Entry]] = collections.defaultdict(list)
        for entry in entries.values():
            if was := entry["inputs"].get(source.kind):
                # No command finds a run from before a fix, so only its version's number matters.
                members = groups[was["name"], was["version"]]
                if not self._predates_a_fix(entry):
                    members.append(entry)
        settings = {name: [run.settings for run in runs] for name, runs in asked.items()}
        same: dict[str, list[Entry]] = collections.defaultdict(list)  # By today's name.
        for (name, _), members in sorted(groups.items(), reverse=True):
            found = []
            if name in asked:
                found = [self._as_of_today(source, entry, settings[name]) for entry in members]
            if source.survives_renaming and not (found and all(found)):
                # Two functions may agree on some runs, so all of them must.
                for other in (other for other in asked if other != name):
                    again = (self._as_of_today(source, entry, settings[other]) for entry in members)
                    if len(agreed := list(itertools.takewhile(bool, again))) == len(members):
                        name = other
                        found = agreed
                        break
            same[name] += filter(None, found)
        kept = {entry["run_id"] for found in same.values() for entry in found}
        for name, runs in asked.items():
            today = _distinct(self._family, same[name], source.kind)
            version = max((number for known, number in groups if known == name), default=1)
            moved = kept - {entry["run_id"] for entry in same[name]}
            lost = [e for e in groups.get((name, version), ()) if e["run_id"] not in today]
            if left := [entry for entry in lost if entry["run_id"] not in moved]:
                version += 1
                stored = self._stored(source, left[0])
                change = source.explain_change(stored, settings[name]) or source.describe_change(
                    stored.fingerprint, runs[0].inputs[source.kind]
                )
                _logger.warning(
                    "%s %d stored runs stay as an earlier %s_version.",
                    change,
                    len(left),
                    source.kind,
                )
            self._versions[source.kind][name] = version
            for entry in (
                e for (known, _), members in groups.items() if known == name for e in members
            ):
                if entry["run_id"] not in moved:
                    self._changed.add((entry["run_id"], source.kind))
            for run_id, entry in today.items():
                entry["inputs"][source.kind]["version"] = version
                self._changed.discard((run_id, source.kind))
                entries[run_id] = entry
                if run_id in self._finished:
                    self._store.amend(run_id, entry["settings"], entry["inputs"])

    def _predates_a_fix(self, entry: Entry) -> bool:
        return entry["patch"] < from_record(self._family.settings, entry["settings"]).patch()

    def _stored(self, source: Input, entry: Entry) -> Stored:
        run_id = entry["run_id"]
        settings = from_record(self._family.settings, entry["settings"])
        scored = self._finished.get(run_id, False)
        return Stored(run_id, settings, entry["inputs"][source.kind], scored, self._store.directory)

    def _as_of_today(self, source: Input, entry: Entry, asked: Sequence[Settings]) -> Entry | None:
        if (found := source.recheck(self._stored(source, entry), asked)) is None:
            return None
        values = identity_of(self._family, found[0])["settings"]
        inputs = {**entry["inputs"], source.kind: found[1].copy()}
        return {**entry, "settings": values, "inputs": inputs}


def _versions(entry: Entry, but: str = "") -> list[int]:
    return [
        fingerprint["version"]
        for kind, fingerprint in sorted(entry["inputs"].items())
        if kind != but
    ]


def _distinct(family: FamilySpec, entries: Sequence[Entry], kind: str) -> dict[str, Entry]:
    """Deduplicates entries and keys them by id, since an edit can make two runs the same."""
    first: dict[tuple, Entry] = {}
    for entry in entries:
        first.setdefault((key(family, entry), *_versions(entry, kind)), entry)
    return {entry["run_id"]: entry for entry in first.values()}


def free_id(wanted: str, taken: Container[str]) -> str:
    """Returns `wanted`, rehashed until free. Another version or a renamed run may have that id."""
    while wanted in taken:
        wanted = digest(wanted, "r")
    return wanted


class Work(NamedTuple):
    """What the unfinished runs need.

    Attributes:
        trained: By run id, the record of a finished run that has its weights.
        waiting: The ids of those whose weights another unfinished run will train.
    """

    trained: dict[str, Record]
    waiting: list[str]


def work_for(
    family: FamilySpec, store: Store, pending: Sequence[Run], lacks: Callable[[Record, Run], bool]
) -> Work:
    """`lacks` tells whether a finished run has too few evaluations or kept weights for another."""
    work = Work({}, [])
    pending = [run for run in pending if not run.settings.scores_need_training()]
    has_scoring = any(spec.scoring for spec in specs(family.settings).values())
    if not any(run.inputs or has_scoring for run in pending):  # Then no two runs share weights.
        return work
    checkpoints = Checkpoints(store.directory / "checkpoints")
    # The run that trained comes last, and so wins: it has the fullest curves.
    records = sorted(store.records(), key=lambda record: "trained_as" not in record["notes"])
    stored = {
        training_key(family, record): record
        for record in records
        if "weights" in record["notes"] and "base" not in record["notes"]
    }
    coming = set()
    for run in pending:
        own = training_key(family, identity_of(family, run.settings, run.inputs))
        source = stored.get(own)
        if source and checkpoints.has_weights(source["notes"]) and not lacks(source, run):
            work.trained[run.id] = source
        elif own in coming:
            work.waiting.append(run.id)
        coming.add(own)
    return work
