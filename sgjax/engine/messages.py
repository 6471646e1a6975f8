"""What process 0 and the hosts' devices tell each other. All of it is JSON values and arrays."""

from typing import Any, Literal, NotRequired, TypedDict


class Notice(TypedDict):
    """A program that a device will need."""

    host: int
    device: int
    cohort: int
    layout: dict[str, Any]


class Order(Notice):
    """One wave for one device."""

    run_ids: list[str]
    resume: NotRequired["State"]  # Holds these runs alone.


class Plan(TypedDict):
    orders: list[Order]
    notices: list[Notice]
    stop: bool
    over: bool


class State(TypedDict):
    saved: dict[str, Any]  # The fields of a SavedWave.
    arrays: dict[str, Any]


class Kept(TypedDict):
    """Weights from along the way."""

    run_ids: list[str]
    step: int
    params: Any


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
    kept: list[Kept]
    curves: dict[str, list[dict[str, Any]]]  # Of the unfinished runs whose curves have grown.
    outcomes: list[Outcome]
    steps: int  # Taken by the runs that it is training now.
    compiling: bool
    signalled: bool
