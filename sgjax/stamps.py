"""Stamps: changes in how runs are computed that leave their ids alone.

A record lists the stamps that apply to its run. One written before a stamp existed lacks it.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, NamedTuple

Tally = Set[tuple[str, bool]]  # A stamp that applies to some run, and whether that run has it.


class _Stamp(NamedTuple):
    applies: Callable[[Mapping[str, Any]], bool]  # To a run with these settings.
    difference: str


_STAMPS = {
    "bfloat16_activations": _Stamp(
        lambda settings: settings.get("precision") == "bfloat16",
        "hold their activations in bfloat16, and the others only the inputs of products",
    ),
}


def of(settings: Mapping[str, Any]) -> list[str]:
    """The stamps of a run that is computed now."""
    return [name for name, stamp in _STAMPS.items() if stamp.applies(settings)]


def tally(records: Iterable[Mapping[str, Any]]) -> Tally:
    return frozenset(
        (name, name in record.get("stamps", ()))
        for record in records
        for name in of(record["settings"])
    )


def warnings(found: Tally) -> list[str]:
    return [
        f"This sweep mixes runs with and without the stamp {name}. Those with it "
        f"{stamp.difference}. To redo a run, delete its file in records/."
        for name, stamp in _STAMPS.items()
        if {(name, True), (name, False)} <= found
    ]
