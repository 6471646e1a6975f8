"""What process 0 and the hosts' devices tell each other. All of it is JSON values and arrays."""

from typing import Any, Literal, NotRequired, TypedDict


class Order(TypedDict):
    """One wave for one device."""

    host: int
    device: int
    cohort: int
    layout: dict[str, Any]
    run_ids: list[str]
    resume: NotRequired["State"]  # Holds these runs alone.
    upcoming: NotRequired[tuple[int, dict[str, Any]]]  # A cohort and layout to compile meanwhile.


class State(TypedDict):
    saved: dict[str, Any]  # The fields of a SavedWave.
    arrays: dict[str, Any]


class Outcome(TypedDict):
    """How a device's order ended."""

    device: int
    kind: Literal["finished", "stopped", "out of memory", "unlike checkpoint", "failed"]
    results: NotRequired[list[dict[str, Any]]]  # The fields of each Result, but its run.
    weights: NotRequired[Any]
    about: NotRequired[Any]
    error: NotRequired[dict[str, str]]


class Report(TypedDict):
    """A host's news since its last report."""

    states: list[State]
    outcomes: list[Outcome]
    steps: int  # Taken by the runs that it is training now.
    compiling: bool
    signalled: bool
