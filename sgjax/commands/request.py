"""The arguments of one sweep, parsed. Nothing here imports a user's code or starts JAX."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from etils import epath

from sgjax import families
from sgjax.commands import report_state
from sgjax.commands.report_state import ReportFlags
from sgjax.config import grid, user_code
from sgjax.config.options import Options, split_options
from sgjax.config.points import read_points
from sgjax.config.settings import specs
from sgjax.config.values import parse_flag
from sgjax.errors import UsageError
from sgjax.families import Family
from sgjax.search import goal
from sgjax.search.goal import Goal
from sgjax.store.directory import Store


@dataclasses.dataclass(frozen=True)
class Request:
    """What a launcher or a call was asked to do.

    Attributes:
        given: The flags that are settings, as they were given.
        estimate: Whether a dry run is to time a few steps.
    """

    family: Family
    store: Store
    preset: str
    given: Mapping[str, Any]
    points: Sequence[grid.Point]
    options: Options
    goal: Goal
    report_flags: ReportFlags
    estimate: bool
    on_evaluation: Callable[[Any], object] | None = None

    @classmethod
    def parse(
        cls, family: str | Family, out: epath.PathLike | None, preset: str, flags: Mapping[str, Any]
    ) -> Self:
        found = families.load(family) if isinstance(family, str) else family
        if out == "":
            raise UsageError("--out is empty. Name a directory, or leave the flag out.")
        user_code.begin_command()
        given = dict(flags)

        def take(names: Iterable[str]) -> dict[str, Any]:
            spelt = {name: spelling(found, name) for name in names}
            return {name: given.pop(flag) for name, flag in spelt.items() if flag in given}

        flagged = [name for name, spec in specs(found.options).items() if not spec.derived]
        options = split_options(take(flagged), found.options)[0]
        report_flags = ReportFlags.parse(take(report_state.FLAG_HELP))
        search = Goal.parse(take(goal.FLAG_HELP))
        if options.cluster and (search.find or search.within or search.tune):
            raise UsageError(
                "A search trains in rounds, and each would wait in the queue again. Leave out "
                "--cluster, and give the command inside one job."
            )
        estimate = parse_flag("estimate", bool, take(["estimate"]).get("estimate", False))
        listed = take(["points"]).get("points")
        points = [{}] if listed is None else read_points(listed)
        store = Store(out or f"runs/{found.name}-{preset}")
        callback = take(["on_evaluation"]).get("on_evaluation")
        if callback is not None and (options.cluster or not callable(callback)):
            raise UsageError("on_evaluation takes a function of one row, and no --cluster.")
        return cls(
            found, store, preset, given, points, options, search, report_flags, estimate, callback
        )


def spelling(family: Family, name: str) -> str:
    """Returns a built-in flag's name, prefixed with `sweep_` if the family has a flag so named."""
    taken = {spec.flag for spec in specs(family.settings).values()}
    return f"sweep_{name}" if name in taken else name
