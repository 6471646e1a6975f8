"""Finds each condition's partners among those of a baseline. It needs no scores."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from sgjax.analysis.conditions import Condition, Contrast, conditions_of
from sgjax.analysis.lines import show_value
from sgjax.analysis.narrowing import assignments, is_written
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store.tables import SWEEP, Tables


@dataclasses.dataclass(frozen=True)
class Baseline:
    """The runs that have all these values, as they were typed."""

    values: Mapping[str, str]

    @classmethod
    def parse(cls, text: str, tables: Tables) -> Self:
        flag = f"--baseline={shown(text)}"
        values = assignments(text, "baseline", "model=transformer")
        for name in values:
            if name not in tables.conditions:
                hint = did_you_mean(name, tables.conditions)
                hint = hint or " Use a setting of results.csv, but not the seed."
                raise UsageError(f"{flag} names no setting of this sweep.{hint}")
        baseline = cls(values)
        marks = set(map(baseline.holds, conditions_of(tables)))
        if True not in marks:
            present = (
                f"The values of {name} are: "
                f"{', '.join(map(show_value, tables.results[name].unique()[:20]))}."
                for name in values
            )
            raise UsageError(f"{flag} matches no run. {' '.join(present)}")
        if False not in marks:
            raise UsageError(f"{flag} matches every run. Sweep {name} over another value too.")
        return baseline

    def holds(self, condition: Condition) -> bool:
        return all(is_written(condition.values[name], text) for name, text in self.values.items())

    def naming(self, names: Iterable[str], example: Condition) -> Self:
        more = {name: show_value(example.values[name]) for name in names}
        return dataclasses.replace(self, values={**self.values, **more})

    def __str__(self) -> str:
        return "--baseline=" + ",".join(f"{name}={text}" for name, text in self.values.items())


class Pairing(NamedTuple):
    """`advice` says why the first of the `unpaired` conditions has no partner."""

    pairs: list[tuple[Condition, Condition]]  # Each has its baseline second.
    unpaired: list[Condition]
    advice: str


class _Ambiguous(Exception):
    def __init__(self, names: Iterable[str], candidates: Sequence[Condition]) -> None:
        self.names = list(names)
        self.candidates = candidates


def pair_up(tables: Tables, baseline: Baseline, selected: Collection[str] = ()) -> Pairing:
    """Pairs each condition with its baseline, or raises if that is ambiguous.

    The `selected` settings need not match.
    """
    try:
        pairing = _pair_up(tables, baseline, selected)
    except _Ambiguous as doubt:
        raise UsageError(
            f"{baseline} is ambiguous: the runs also differ in {', '.join(doubt.names)}, and "
            "their records do not say which belong together. Name the baseline's values, as in "
            f"{_narrowed(tables, baseline, selected, doubt)}."
        ) from None
    if not pairing.pairs:
        raise UsageError(f"{baseline} pairs no run. {pairing.advice}")
    return pairing


def _narrowed(
    tables: Tables, baseline: Baseline, selected: Collection[str], doubt: _Ambiguous
) -> Baseline:
    """Suggests an unambiguous baseline, with the values that most of its runs have."""
    while True:
        counts = collections.Counter(
            tuple(condition.values[name] for name in doubt.names)
            for condition in filter(baseline.holds, conditions_of(tables))
            for _ in condition.rows
        )
        _, usual = max(
            (counts[tuple(condition.values[name] for name in doubt.names)], -place)
            for place, condition in enumerate(doubt.candidates)
        )
        baseline = baseline.naming(doubt.names, doubt.candidates[-usual])
        try:
            _pair_up(tables, baseline, selected)
        except _Ambiguous as further:
            doubt = further
        else:
            return baseline


def _pair_up(tables: Tables, baseline: Baseline, selected: Collection[str]) -> Pairing:
    conditions = conditions_of(tables)
    contrast = Contrast(tables, {*baseline.values, *selected})
    exact = contrast.always_equal(conditions)  # Only conditions that share these need comparing.
    bases: dict[tuple, list[Condition]] = collections.defaultdict(list)
    others: dict[tuple, list[Condition]] = collections.defaultdict(list)
    for condition in conditions:
        side = bases if baseline.holds(condition) else others
        side[tuple(condition.values[name] for name in exact)].append(condition)
    pairs = []
    unpaired = []
    for key, neighbours in others.items():
        for condition in neighbours:
            partners = _by_origin(contrast, condition, bases[key])
            pairs += [(condition, partner) for partner in dict.fromkeys(partners)]
            unpaired += [] if partners else [condition]
    every_base = list(filter(baseline.holds, conditions))
    advice = _why_unpaired(contrast, baseline, unpaired[0], every_base) if unpaired else ""
    return Pairing(pairs, unpaired, advice)


def _by_origin(
    contrast: Contrast, condition: Condition, bases: Sequence[Condition]
) -> list[Condition]:
    """Finds a baseline for each way the condition was asked for, and any that matches exactly."""
    partners = _nearest(
        condition, [base for base in bases if not contrast.differing(condition, base)]
    )
    for origin in condition.provenance:
        found = _nearest(
            condition, [base for base in bases if contrast.asked_alike(condition, origin, base)]
        )
        partners += _only(contrast, found)
    return partners


def _nearest(condition: Condition, others: list[Condition]) -> list[Condition]:
    """Keeps, in an overlay, the candidates of the condition's own sweep if there are any."""
    return [c for c in others if c.values.get(SWEEP) == condition.values.get(SWEEP)] or others


def _only(contrast: Contrast, found: list[Condition]) -> list[Condition]:
    if len(found) > 1:
        names = dict.fromkeys(n for other in found for n in contrast.differing(found[0], other))
        free = (n for n in found[0].values if len({other.values[n] for other in found}) > 1)
        raise _Ambiguous(names or free, found)
    return found


def _why_unpaired(
    contrast: Contrast, baseline: Baseline, condition: Condition, bases: Sequence[Condition]
) -> str:
    def obstacles(base: Condition) -> list[str]:
        differing = contrast.differing(condition, base)
        chosen = condition.chosen | base.chosen
        return [name for name in differing if name in chosen] or differing

    nearest = min(bases, key=lambda base: len(obstacles(base)))
    names = obstacles(nearest)
    return (
        f"The nearest baseline run also differs in {', '.join(names)}. Train both sides with the "
        f"same flags, or compare across that too, with {baseline.naming(names, nearest)}."
    )
