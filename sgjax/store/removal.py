"""Deletes runs, and then whatever no run needs.

After a kill at any point, each run is whole or gone, and `free_unused` clears what was left.
"""

import collections
import io
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pandas as pd
from etils import epath

from sgjax import files
from sgjax.store import measurements
from sgjax.store.checkpoints import LAST_STATE, Checkpoints
from sgjax.store.directory import Store
from sgjax.store.records import trained_as
from sgjax.store.tables import LOST

_REMOVED = ".removing.json"
_FOLDERS_BY_RUN = ("arrays", "outputs", "predictions")  # Each file's name starts with a run's id.

Place = tuple[str, int]  # The name of some weights, and a row of them.


def delete_records(store: Store, run_ids: Collection[str]) -> None:
    """Notes first which weights they have, since nothing will show that afterwards."""
    checkpoints = Checkpoints(store.directory / "checkpoints")
    records, removed = store.by_id(), _removed(store)
    for record in (records[run_id] for run_id in run_ids):
        notes, owner = record["notes"], trained_as(record)
        kept = [checkpoints.kept(owner, step) for step in checkpoints.kept_steps(owner)]
        places = [notes, notes.get(LAST_STATE, {}), *kept]
        rows = [(place["weights"], place["row"]) for place in places if "weights" in place]
        removed[record["run_id"]] = {"trained_as": owner, "weights": rows}
    files.write_json(store.directory / _REMOVED, removed)
    # The tables go next, or else a report would take their rows for those of lost runs.
    for path in store.directory.glob("*.csv"):
        _drop_rows(path, run_ids)
    store.delete(run_ids)


def _removed(store: Store) -> dict[str, dict[str, Any]]:
    path = store.directory / _REMOVED
    return files.read_json(path, "Delete it.", dict) if path.exists() else {}


def _drop_rows(path: epath.Path, run_ids: Collection[str]) -> None:
    if path.name == LOST or not (content := path.read_bytes()).startswith(b"run_id,"):
        return
    table = pd.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False)
    kept = table[~table.run_id.isin(run_ids)]
    files.write_atomically(path, kept.to_csv(index=False, lineterminator="\n"))


def free_unused(store: Store) -> None:
    """Deletes the files of the runs whose records `delete_records` has deleted."""
    checkpoints = Checkpoints(store.directory / "checkpoints")
    removed, records = _removed(store), store.by_id()
    # A sweep may have begun some of them again, after a kill.
    present = {*records, *(run_id for wave in checkpoints.waves() for run_id in wave.run_ids)}
    gone = {run_id: about for run_id, about in removed.items() if run_id not in present}
    measurements.drop(store.directory, gone)
    for folder in _FOLDERS_BY_RUN:
        for path in files.visible_entries(store.directory / folder):
            if path.name.partition(".")[0] in gone:
                path.unlink()
    needed = present | set(map(trained_as, records.values()))
    for run_id in {about["trained_as"] for about in gone.values()} - needed:
        checkpoints.drop_kept(run_id)
    places = {(name, row) for about in removed.values() for name, row in about["weights"]}
    _drop_rows_of_weights(store, checkpoints, places)
    (store.directory / _REMOVED).unlink(missing_ok=True)


def _drop_rows_of_weights(store: Store, checkpoints: Checkpoints, places: set[Place]) -> None:
    """A wave's runs share one folder. Those that remain move to a new one, and the old one goes."""
    used = {(notes["weights"], notes["row"]) for notes in _all_notes(store, checkpoints)}
    fixed = {base["weights"] for base in checkpoints.bases()}
    unused: dict[str, set[int]] = collections.defaultdict(set)
    for name, row in places - used:
        unused[name].add(row)
    moved: dict[Place, Place] = {}
    # The new folder follows from the old one and those rows alone, so a second try makes no other.
    for name in sorted((unused.keys() & {name for name, _ in used}) - fixed):
        new, rows = checkpoints.save_without(name, unused[name])
        moved |= {(name, old): (new, row) for row, old in enumerate(rows)}

    def updated(notes: Mapping[str, Any]) -> dict[str, Any]:
        own = dict(notes)
        if place := moved.get((notes.get("weights", ""), notes.get("row", 0))):
            own["weights"], own["row"] = place
        if LAST_STATE in notes:
            own[LAST_STATE] = updated(notes[LAST_STATE])
        return own

    for record in store.records():
        if (notes := updated(record["notes"])) != record["notes"]:
            store.commit({**record, "notes": notes})
    for run_id, step, notes in checkpoints.all_kept():
        if updated(notes) != notes:
            checkpoints.note_kept(run_id, step, updated(notes))
    needed = {notes["weights"] for notes in _all_notes(store, checkpoints)} | fixed
    for name in {name for name, _ in places} - needed:
        checkpoints.drop_weights(name)


def _all_notes(store: Store, checkpoints: Checkpoints) -> Iterator[Mapping[str, Any]]:
    for notes in (record["notes"] for record in store.records()):
        yield from (own for own in (notes, notes.get(LAST_STATE, {})) if "weights" in own)
    yield from (notes for *_, notes in checkpoints.all_kept())


def bytes_of_weights(store: Store) -> int:
    def size(path: epath.Path) -> int:
        return sum(map(size, files.visible_entries(path))) if path.is_dir() else files.size(path)

    folder = store.directory / "checkpoints" / "weights"
    return size(folder) if folder.exists() else 0
