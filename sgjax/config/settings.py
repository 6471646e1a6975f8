"""Settings: frozen dataclasses from which flags, runs and cohorts all derive."""

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Self

from sgjax.config.built_in import built_in
from sgjax.config.knobs import Knob
from sgjax.config.spec import MAX_SEED, Spec
from sgjax.errors import UsageError


def setting(default: Any, help: str, **details: Any) -> Any:
    """Declares a field of a Settings class.

    Args:
        default: What a run gets unless a flag or the preset says otherwise.
        help: One sentence for `--help`.
        **details: `traced=True` for a number that reaches the program as an array, so that
            sweeping it compiles nothing, or for text that only `Task.prepare` reads;
            `choices`; the bounds `minimum`, `maximum` (inclusive),
            `above` and `below` (exclusive); `flag`, if it differs from the field's name;
            `hyperparameter=True` if `--select_by` may choose its value; `derived=True` if it has
            no flag, because `resolved` fills it in, and `derived_from`, the only settings whose
            comparison may change it; `hashed_as`, the derived setting that tells runs
            apart in its place, as the digest of a file does for its path; `scoring=True` if its
            value leaves the weights alone; `incidental=True` for a setting that tells no runs
            apart, and so is in no table; `on_host=True` for text that no traced
            method reads, so that runs which differ in it share a program; `conditional=True`
            if `resolved` resets it where it does not apply, and a value that no run keeps is
            to be refused.

    A setting of type `tuple[str, ...]` takes a list as one value. One with a `prefix` holds
    (name, value) pairs, each of which is swept by its own flag, `--<prefix><name>`.
    """
    return dataclasses.field(default=default, metadata={"help": help, **details})


@built_in
@dataclasses.dataclass(frozen=True)
class Settings:
    """What every run has. A family subclasses this, or TrainingSettings, and adds its own."""

    model: str = setting("", "Architectures.")
    seed: int = setting(
        0, "Seeds, as 0-4 or 42,830.", flag="seeds", traced=True, minimum=0, maximum=MAX_SEED
    )

    def resolved(self) -> Self:
        """These settings in canonical form, or a UsageError if they contradict each other.

        Reset here whatever does not apply, so that sweeping it does not repeat a run.
        """
        return self

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The values that follow from the `given` fields, and take the place of the preset's."""
        return {}

    @classmethod
    def knobs_of(cls, flag: str, name: str) -> Mapping[str, Knob]:
        """What `--<flag>.NAME` can set, if `--<flag>` is this class or function of a user."""
        return {}

    @classmethod
    def check_command(cls, given: Mapping[str, Any], runs: Sequence[Any]) -> None:
        """May refuse the `given` flags, once it sees the settings of all the `runs` they make."""

    def development_metrics(self) -> Sequence[str]:
        """The run's metrics that see no test data. Only these may choose hyperparameters."""
        return ()

    @classmethod
    def metric_range(cls, name: str) -> tuple[float, float] | None:
        """The lowest and highest value that a metric can take, if it has both."""
        return (0, 1) if "accuracy" in name or "exact_match" in name else None

    def patch(self) -> int:
        """The version of these runs' results. A fix that changes only some runs raises it."""
        return 0

    def users_code(self) -> dict[str, str]:
        """By flag, the names of the user's classes and functions that it trains with."""
        return {}

    def scores_need_training(self) -> bool:
        """Whether its curve has scores that another run's last weights cannot give."""
        return False

    def curve_row(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """One evaluation, under the names that its values have in results.csv."""
        return row


def specs(settings: type) -> dict[str, Spec]:
    """The declarations of a dataclass of settings by field name, in order."""
    return _specs(settings)


@functools.cache
def _specs(settings: Any) -> dict[str, Spec]:
    hints = typing.get_type_hints(settings)
    found = {}
    for field in dataclasses.fields(settings):
        hint = hints[field.name]
        is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
        kinds = typing.get_args(hint) if is_union else (hint,)
        kind = next(kind for kind in kinds if kind is not types.NoneType)
        kind = typing.get_origin(kind) or kind
        inherited = _inherited(settings, field.name)
        details = {"flag": field.name, "help": "", **field.metadata}
        if inherited and not field.metadata:  # Only its default has changed.
            optional = inherited.optional or field.default is None
            found[field.name] = dataclasses.replace(
                inherited, default=field.default, optional=optional
            )
            continue
        if field.default is None and kind not in (int, float, bool):
            details["traced"] = False  # No stand-in could refuse an `is None`.
        details["traced"] = details.get("traced", False) or details.get("on_host", False)
        is_nullable = types.NoneType in kinds and not details.get("traced")
        details["optional"] = field.default is None or is_nullable
        found[field.name] = spec = Spec(field.name, kind, field.default, **details)
        if inherited and (spec.kind is not inherited.kind or spec.traced > inherited.traced):
            raise UsageError(
                f"{settings.__name__} inherits the setting {spec.name} as "
                f"{'a traced' if inherited.traced else 'an untraced'} {inherited.kind.__name__}, "
                "and declares it otherwise. Match that, or give yours another name."
            )
    return found


def _inherited(settings: Any, name: str) -> Spec | None:
    parents: Any = (parent for parent in settings.__mro__[1:] if dataclasses.is_dataclass(parent))
    return next((specs(parent)[name] for parent in parents if name in specs(parent)), None)


def spec_of_column(settings: type, column: str) -> Spec | None:
    declared = specs(settings)
    prefixed = (
        spec for spec in declared.values() if spec.prefix and column.startswith(spec.prefix)
    )
    return declared.get(column) or next(prefixed, None)


def columns(settings: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings as cells: a list becomes its flag's text, and pairs get a column each."""
    declared = specs(settings)
    prefixes = {spec.name: spec.prefix for spec in declared.values() if spec.prefix}
    row: dict[str, Any] = {}
    for name, value in values.items():
        if name in declared and declared[name].incidental:
            continue
        if name in prefixes:
            row |= {prefixes[name] + key: _cell(item) for key, item in value}
        else:
            row[name] = _cell(value)
    return row


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value)) or None
    return value


def from_record(settings: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Settings as they were stored. JSON has turned their tuples into lists."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return settings(**{name: frozen(values[name]) for name in values.keys() & specs(settings)})


def traced_values(settings: Settings) -> dict[str, Any]:
    declared = specs(type(settings)).values()
    return {spec.name: getattr(settings, spec.name) for spec in declared if spec.traced}


def static_part(settings: Settings) -> Settings:
    """The settings with each traced one at its default: equal for all runs of a cohort."""
    declared = specs(type(settings)).values()
    return dataclasses.replace(settings, **{s.name: s.default for s in declared if s.traced})
