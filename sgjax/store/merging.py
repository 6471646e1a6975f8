"""Copies the finished runs of one sweep directory into another."""

import collections
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from sgjax import files
from sgjax.config.identity import key
from sgjax.config.inputs import digest
from sgjax.config.runs import FamilySpec
from sgjax.config.settings import columns
from sgjax.store import measurements, migrations
from sgjax.store.catalog import free_id
from sgjax.store.checkpoints import LAST_STATE, Checkpoints, weights_digest
from sgjax.store.directory import Store
from sgjax.store.records import Record

TRIALS = "tuning"  # The sweep of a tuning's trials, inside the sweep's directory.
GENERAL_REPORT = "general"  # That of a user's family, as it is drawn without its script.
# These are written anew, or belong to runs that have not finished.
_NOT_COPIED = (
    "records",
    "origins",
    "figures",
    "tables",
    "tensorboard",
    "jobs",
    TRIALS,
    GENERAL_REPORT,
    "checkpoints/state",
    "checkpoints/pretraining",
)
_NAME = re.compile(r"(?<![^/])[rw][0-9a-f]{15}(?![^/.])")  # Of a run or of weights, in a path.
_NAMED_BY_PATH = ("data", "init")  # Inputs whose versions count the edits of one copy alone.

Version = tuple[str, str, int]  # An input's kind, its name and the number.

_logger = logging.getLogger(__name__)


def take_over(source: Store, target: Store, family: FamilySpec) -> None:
    """Copies the source's new runs into the target, records last. The target keeps its own."""
    theirs = _renumbered(family, source.records(), target)
    held = {_versioned_key(family, record): record for record in target.records()}
    taken = dict.fromkeys(record["run_id"] for record in held.values())
    new = []
    names = {}
    unlike = 0
    for record in theirs:
        if same := held.get(_versioned_key(family, record)):
            names[record["run_id"]] = same["run_id"]
            unlike += record["metrics"] != same["metrics"]
        else:
            names[record["run_id"]] = free_id(record["run_id"], taken)
            taken[names[record["run_id"]]] = None
            new.append(record)
    there = len(theirs) - len(new)
    _logger.info("%s: %d new runs, and %d that were there.", source.directory, len(new), there)
    if unlike:
        _logger.warning("%d of those have other scores here. The first of each is kept.", unlike)
    if new and measurements.read(source.directory):
        _logger.warning(
            "Its measurements are not merged, since their function may have been edited. Its kept "
            "weights are, so sgjax.measure gives them again."
        )
    if new:
        weights = _Weights(source, target, names)
        notes = [weights.moved(record["notes"]) for record in new]
        skipped = {record["run_id"] for record in theirs} - {record["run_id"] for record in new}
        for folder in files.visible_entries(source.directory):
            if folder.is_dir():
                _copy(source.directory, folder.name, target.directory, names, skipped)
        weights.save_bases()
        manifest: dict[str, Any] = source.manifest() or {"commands": []}
        first = target.add_commands(family.name, manifest["commands"])
        first -= manifest.get("lost_commands", 0)
        target.save_amendments()
        for record, own in zip(new, notes, strict=True):
            place = {
                "run_id": names[record["run_id"]],
                "command": max(first + record["command"], 0),
            }
            target.commit({**record, **place, "family": family.name, "notes": own})  # type: ignore[typeddict-item]
    target.note_provenance(
        {names[run_id]: origins for run_id, origins in source.provenance().items()}
    )


def _versioned_key(family: FamilySpec, record: Record) -> tuple:
    versions = sorted(
        (kind, fingerprint["version"]) for kind, fingerprint in record["inputs"].items()
    )
    return key(family, record), *(
        version for version in versions if version[0] not in _NAMED_BY_PATH
    )


def _renumbered(family: FamilySpec, records: Sequence[Record], target: Store) -> list[Record]:
    """Renumbers the records' input versions to match the target's, by their digests alone.

    A version that the target lacks counts as later than its own, unless the source itself has
    gone on from it to one that the target has.
    """
    ours = _by_version(target.records())
    theirs = _by_version(records)
    numbers: dict[Version, int] = {}
    for version in sorted(theirs, reverse=True):
        rivals = sorted((other for other in ours if other[:2] == version[:2]), reverse=True)
        used = [n for other, n in numbers.items() if other[:2] == version[:2]]
        same = (
            other[2]
            for other in rivals
            if other[2] not in used and _agree(family, version[0], theirs[version], ours[other])
        )
        every = [*(other[2] for other in rivals), *used]
        fresh = min(every) - 1 if used else max(every, default=0) + 1
        numbers[version] = next(same, fresh if rivals else version[2])
    return [
        record
        | {
            "inputs": {
                kind: fingerprint
                | {"version": numbers[kind, fingerprint["name"], fingerprint["version"]]}
                for kind, fingerprint in record["inputs"].items()
            }
        }
        for record in records
    ]


def _by_version(records: Sequence[Record]) -> dict[Version, list[Record]]:
    found = collections.defaultdict(list)
    for record in records:
        for kind, fingerprint in record["inputs"].items():
            found[kind, fingerprint["name"], fingerprint["version"]].append(record)
    return found


def _agree(
    family: FamilySpec, kind: str, first: Sequence[Record], second: Sequence[Record]
) -> bool:
    """Whether two versions match on all shared runs and conditions or, without any, in source."""

    def evidence(records: Sequence[Record]) -> dict[str, set]:
        found = collections.defaultdict(set)
        for record in records:
            fingerprint = record["inputs"][kind]
            row = columns(family.settings, record["settings"])
            libraries = fingerprint.get("libraries")
            found[digest([row, libraries])].add(fingerprint["scoring"])
            found[digest([row | {"seed": None}, libraries])].add(fingerprint["condition"])
        return found

    ours = evidence(first)
    theirs = evidence(second)
    if shared := ours.keys() & theirs.keys():
        return all(ours[name] & theirs[name] for name in shared)
    sources = {migrations.source_of(record["inputs"][kind]) for record in first}
    return any(migrations.source_of(record["inputs"][kind]) in sources for record in second)


class _Weights:
    """Decides where a source's weights go, and adds any new name to `names`."""

    def __init__(self, source: Store, target: Store, names: dict[str, str]) -> None:
        self._source, self._target = (
            Checkpoints(store.directory / "checkpoints") for store in (source, target)
        )
        self._names = names
        self._bases = self._source.bases()
        self._held = self._target.bases()

    def moved(self, notes: Mapping[str, Any]) -> dict[str, Any]:
        moved = self._placed(notes) if "weights" in notes else dict(notes)
        if LAST_STATE in notes:
            moved[LAST_STATE] = self._placed(notes[LAST_STATE])
        if "trained_as" in notes:
            moved["trained_as"] = self._names.get(notes["trained_as"], notes["trained_as"])
        if base := notes.get("base"):
            own = next(
                (record for record in self._bases if record["run_id"] == base["run_id"]), None
            )
            counterpart = own and self._counterpart(own)
            if counterpart and self._equal(base, counterpart):
                moved["base"] = base | {
                    name: counterpart[name] for name in ("run_id", "weights", "row")
                }
            else:
                moved["base"] = self._placed(base) | {"run_id": (counterpart or base)["run_id"]}
        return moved

    def save_bases(self) -> None:
        """Saves the source's bases that the target lacks, for its later runs to build on."""
        for base in self._bases:
            if not self._counterpart(base):
                self._target.save_base(self._placed(base))

    def _counterpart(self, base: Mapping[str, Any]) -> dict[str, Any] | None:
        return next(
            (record for record in self._held if record["settings"] == base["settings"]), None
        )

    def _placed(self, notes: Mapping[str, Any]) -> dict[str, Any]:
        name = notes["weights"]
        if name not in self._names:
            clash = self._target.has_weights(notes) and not self._equal(notes, notes)
            self._names[name] = (
                digest([name, self._digest(self._source, notes)], "w") if clash else name
            )
        return {**notes, "weights": self._names[name]}

    def _equal(self, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
        return self._digest(self._source, theirs) == self._digest(self._target, ours)

    def _digest(self, checkpoints: Checkpoints, notes: Mapping[str, Any]) -> str:
        return weights_digest(checkpoints.load_run(notes, "Restore them before you merge."))


def _copy(
    source: epath.Path, name: str, target: epath.Path, names: Mapping[str, str], skipped: set[str]
) -> None:
    """Copies a file or folder under its new ids. Names follow content, so existing files stay."""
    if name in _NOT_COPIED or skipped.intersection(_NAME.findall(name)):
        return
    path = source / name
    copy = target / _NAME.sub(lambda found: names.get(found[0], found[0]), name)
    # It marks a checkpoint as half copied, since two checkpoints must never mix.
    marker = copy.parent / f".{copy.name}"
    is_weights = path.parent.name == "weights"
    if not path.is_dir():
        if not copy.exists():
            files.write_atomically(copy, path.read_bytes())
    elif not is_weights or not copy.exists() or marker.exists():
        if is_weights:
            files.write_atomically(marker, "")
            copy.rmtree(missing_ok=True)
        for entry in files.visible_entries(path):
            _copy(source, f"{name}/{entry.name}", target, names, skipped)
        marker.unlink(missing_ok=True)
