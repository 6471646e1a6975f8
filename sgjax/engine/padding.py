"""Decides which runs are padded to one shape, and so share a compiled program."""

import collections
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from sgjax.config.options import Options
from sgjax.config.runs import Run
from sgjax.config.settings import Settings, static_part
from sgjax.engine import runtime
from sgjax.engine.cohort import program_key
from sgjax.engine.task import Sizes, Task

COMPILE_SECONDS = 10.0  # To trace and compile a small model's program. Measured for an H200.


class Members(NamedTuple):
    """The runs of a cohort, and the sizes to which they are padded, if their task has any."""

    runs: list[Run]
    sizes: Sizes | None

    @property
    def shape(self) -> Hashable:
        return None if self.sizes is None else self.sizes.shape


def is_mesh(options: Options) -> bool:
    """Whether waves are vmapped, as on an accelerator. It starts JAX only if no flag tells."""
    if options.layout != "auto":
        return options.layout == "mesh"
    if options.cluster:
        return bool(options.gpus)
    if options.several_hosts:
        return True
    runtime.use_cores()
    return runtime.machine().platform != "cpu"


def cohorts(
    task: type[Task],
    runs: Sequence[Run],
    options: Options,
    compiled: Mapping[Hashable, Sequence[Sizes]] | None = None,
) -> list[Members]:
    """Groups the runs that one program can train.

    On a CPU's cores each run keeps its own shape, so that no neighbour changes a bit of it.

    Args:
        compiled: By program key, the sizes of programs that an earlier round has compiled.
    """
    sizes = {run.id: task.sizes_to_pad(run.settings) for run in runs}
    can_share: dict[tuple, list[_Padded]] = collections.defaultdict(list)
    for run in runs:
        if (own := sizes[run.id]) is not None:
            can_share[program_key(run.settings), own.kind].append(_Padded([run], own))
    if can_share and is_mesh(options):
        for (key, _), alone in can_share.items():
            for group in _cut(_by_cost(alone)):
                chosen = _cheapest(group, (compiled or {}).get(key, ()))
                sizes |= {run.id: chosen for run in group.runs}
    found: dict[tuple[Settings, Hashable], Members] = {}
    for run in runs:
        members = Members([], sizes[run.id])
        found.setdefault((static_part(run.settings), members.shape), members).runs.append(run)
    return list(found.values())


class _Padded(NamedTuple):
    runs: list[Run]
    sizes: Sizes

    @property
    def seconds(self) -> float:
        settings: list[Any] = [run.settings for run in self.runs]
        steps = sum(own.steps for own in settings)
        evaluations = sum(len(own.evaluation_steps()) for own in settings)
        return self.sizes.seconds(steps, evaluations)

    def joined(self, other: "_Padded") -> "_Padded":
        return _Padded([*self.runs, *other.runs], self.sizes.merged(other.sizes))


def _by_cost(alone: list[_Padded]) -> list[_Padded]:
    """Sorts single runs by their cost, and joins those of equal sizes."""
    by_sizes: dict[Sizes, list[Run]] = collections.defaultdict(list)
    for part in sorted(alone, key=lambda one: one.seconds):
        by_sizes[part.sizes] += part.runs
    return [_Padded(runs, sizes) for sizes, runs in by_sizes.items()]


def _cut(parts: list[_Padded]) -> list[_Padded]:
    """Joins parts, sorted by cost, but cuts them wherever that saves more than a compilation."""
    smaller = list(itertools.accumulate(parts, _Padded.joined))  # [i] has parts[: i + 1].
    larger = list(itertools.accumulate(reversed(parts), _Padded.joined))[::-1]  # [i] has parts[i:].
    apart = {at: smaller[at - 1].seconds + larger[at].seconds for at in range(1, len(parts))}
    whole = smaller[-1]
    if not apart:
        return [whole]
    best = min(apart, key=apart.__getitem__)
    if whole.sizes.fits and whole.seconds <= apart[best] + COMPILE_SECONDS:
        return [whole]
    return _cut(parts[:best]) + _cut(parts[best:])


def _cheapest(group: _Padded, compiled: Sequence[Sizes]) -> Sizes:
    """The sizes of a compiled program that holds the group, unless its own would repay another."""
    roomy = [
        _Padded(group.runs, known)
        for known in compiled
        if known.kind == group.sizes.kind and known.merged(group.sizes).shape == known.shape
    ]
    best = min(roomy, key=lambda option: option.seconds, default=group)
    return best.sizes if best.seconds <= group.seconds + COMPILE_SECONDS else group.sizes
