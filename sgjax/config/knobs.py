"""The arguments of a user's class or function, as settings that flags can sweep."""

import dataclasses
import inspect
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sgjax.config.spec import Spec
from sgjax.config.values import MAX_RUNS, RANGE, check_not_grouped, items_of, parse_list
from sgjax.errors import UsageError, did_you_mean

Values = tuple[tuple[str, Any], ...]

_SCALARS = (int, float, bool, str)
_OPTIONAL = {"None", "NoneType", "Optional"}
_REQUIRED = inspect.Parameter.empty


class Knob(NamedTuple):
    annotation: Any
    default: Any

    @property
    def kinds(self) -> list[type]:
        """The scalar types that it takes, by its annotation or else by its default."""
        if self.annotation is _REQUIRED:  # A default of 0 does not rule out 0.5.
            if self.default is _REQUIRED or self.default is None:
                return list(_SCALARS)
            if type(self.default) is int:
                return [int, float]
        names = self._names - {"typing", "Union", *_OPTIONAL}
        declared: list[type] = [kind for kind in _SCALARS if kind.__name__ in names]
        if declared and len(declared) == len(names):
            return declared
        narrow_first: tuple[type, ...] = (bool, int, float, str)
        return [kind for kind in narrow_first if isinstance(self.default, kind)][:1]

    @property
    def is_declared_as_scalar(self) -> bool:
        """Whether its annotation or its default says that it is a number, a boolean or a string."""
        if self.annotation is _REQUIRED:
            return isinstance(self.default, _SCALARS)
        return bool(self.kinds)

    @property
    def takes_none(self) -> bool:
        return self.default is None or self.annotation is _REQUIRED or bool(self._names & _OPTIONAL)

    @property
    def _names(self) -> set[str]:
        hint = self.annotation
        return set(re.findall(r"\w+", hint.__name__ if isinstance(hint, type) else str(hint)))


def of_signature(function: Callable[..., Any]) -> dict[str, Knob]:
    return {
        name: Knob(argument.annotation, argument.default)
        for name, argument in inspect.signature(function).parameters.items()
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    }


def of_dataclass(kind: Any) -> dict[str, Knob]:
    def default(field: dataclasses.Field) -> Any:
        required = field.default is field.default_factory is dataclasses.MISSING
        return _REQUIRED if required else field.default

    return {f.name: Knob(f.type, default(f)) for f in dataclasses.fields(kind) if f.init}


def listed(flag: str, given: Any, declared: Collection[Knob]) -> list[str | None]:
    """The values of a flag, for the knobs of its name. Each stays text until `resolve` types it."""
    numeric = bool(declared) and all({int, float} & set(knob.kinds) for knob in declared)
    items = items_of(Spec(flag, float if numeric else str, ..., "", flag), given)
    takes_ranges = bool(declared) and all(int in knob.kinds for knob in declared)
    texts: list[str | None] = []
    for item in itertools.islice(items, MAX_RUNS + 1):
        is_range = takes_ranges and RANGE.fullmatch(str(item).strip())
        values = [None] if item is None else parse_list(flag, int if is_range else str, [item])
        texts += (None if value is None else str(value) for value in values)
    return list(dict.fromkeys(texts or parse_list(flag, str, [])))


def resolve(
    flag: str, owner: str, declared: Mapping[str, Knob], given: Values, shared: Mapping[str, Any]
) -> Values:
    """A value for each knob that a flag can set. Numbers of `shared` stand in for defaults."""
    texts = dict(given)
    values = {}
    for name, knob in declared.items():
        if name in texts:
            values[name] = _parse(f"{flag}.{name}", knob, texts[name])
        elif shared.get(name) is not None and {int, float} & set(knob.kinds):
            values[name] = shared[name]
        elif knob.default is _REQUIRED:
            raise UsageError(f"{owner} needs a value for {name}. Give --{flag}.{name}.")
        elif isinstance(knob.default, _SCALARS):
            whole_float = knob.kinds == [float] and isinstance(knob.default, int)
            values[name] = float(knob.default) if whole_float else knob.default
    unset = {name for name, value in values.items() if value is declared[name].default is None}
    return tuple((name, values[name]) for name in sorted(values.keys() - unset))


def check_known(flag: str, given: Iterable[str], names: Collection[str], example: str) -> None:
    """Refuses a flag `--<flag>.NAME` that is none of these names."""
    known = {f"{flag}.{name}" for name in names}
    unknown = min((name for name in set(given) - known if name.startswith(f"{flag}.")), default="")
    if not unknown:
        return
    if known:
        remedy = f" Choose from: {', '.join(sorted(known))}."
    else:
        remedy = f" Such flags go with --{flag}={example}."
    hint = did_you_mean(unknown, known, "--")
    raise UsageError(f"--{unknown} is no field of the {flag}.{hint or remedy}")


def _parse(flag: str, knob: Knob, given: Any) -> Any:
    """The value as the first of the knob's types that it fits."""
    if given is None and not knob.takes_none:
        raise UsageError(f"--{flag} is not declared to take None. Add | None to its annotation.")
    # To a knob of text, "none" is a usual choice of its own, as in norm="none".
    is_word = str in knob.kinds and knob.default is not None
    if knob.takes_none and str(given) in (("None",) if is_word else ("None", "none", "NONE")):
        return None
    refusal = UsageError(
        f"--{flag} cannot be set from a flag, which gives a number, a boolean "
        "or text. Set it in your code."
    )
    if int in knob.kinds and str(given).endswith("00"):  # As a float it would pass for 2.0 or 2.5.
        check_not_grouped(flag, str(given))
    for kind in knob.kinds:
        try:
            first, *others = parse_list(flag, kind, [given])
        except UsageError as error:
            refusal = error
            continue
        if others:
            raise UsageError(f"--{flag}={given} cannot be a range here. List each of its values.")
        return first
    raise refusal
