"""The arguments of a user's class or function, as settings that flags can sweep."""

import dataclasses
import inspect
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sgjax.config.values import parse_list
from sgjax.errors import UsageError, did_you_mean

Values = tuple[tuple[str, Any], ...]

_SCALARS = (int, float, bool, str)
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
        hint = self.annotation
        text = hint.__name__ if isinstance(hint, type) else str(hint)
        names = set(re.findall(r"\w+", text)) - {"typing", "Optional", "Union", "None", "NoneType"}
        declared: list[type] = [kind for kind in _SCALARS if kind.__name__ in names]
        if declared and len(declared) == len(names):
            return declared
        return [type(self.default)] if type(self.default) in _SCALARS else []


def of_signature(function: Any) -> dict[str, Knob]:
    arguments = inspect.signature(function).parameters.values()
    named = (one for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD))
    return {one.name: Knob(one.annotation, one.default) for one in named}


def of_dataclass(kind: Any) -> dict[str, Knob]:
    def default(field: dataclasses.Field) -> Any:
        required = field.default is field.default_factory is dataclasses.MISSING
        return _REQUIRED if required else field.default

    return {f.name: Knob(f.type, default(f)) for f in dataclasses.fields(kind) if f.init}


def resolve(
    flag: str, owner: str, declared: Mapping[str, Knob], given: Values, shared: Mapping[str, Any]
) -> Values:
    """A value for each knob that a flag can set. Numbers of `shared` stand in for defaults."""
    texts, values = dict(given), {}
    for name, knob in declared.items():
        if name in texts:
            values[name] = _parse(f"{flag}.{name}", knob, str(texts[name]))
        elif shared.get(name) is not None and {int, float} & set(knob.kinds):
            values[name] = shared[name]
        elif knob.default is _REQUIRED:
            raise UsageError(f"{owner} needs a value for {name}. Give --{flag}.{name}.")
        elif isinstance(knob.default, _SCALARS):
            whole_float = knob.kinds == [float] and isinstance(knob.default, int)
            values[name] = float(knob.default) if whole_float else knob.default
    return tuple(sorted((name, value) for name, value in values.items() if value is not None))


def check_known(flag: str, given: Iterable[str], names: Collection[str], example: str) -> None:
    """Refuses a flag `--<flag>.NAME` that is none of these names."""
    known = {f"{flag}.{name}" for name in names}
    for unknown in sorted(name for name in set(given) - known if name.startswith(f"{flag}.")):
        remedy = f" Choose from: {', '.join(sorted(known))}."
        remedy = remedy if known else f" Such flags go with --{flag}={example}."
        hint = did_you_mean(unknown, known, "--")
        raise UsageError(f"--{unknown} is no field of the {flag}.{hint or remedy}")


def _parse(flag: str, knob: Knob, text: str) -> Any:
    """The text as the first of the knob's types that it fits."""
    if knob.default is None and text.lower() == "none":
        return None
    refusal = UsageError(
        f"--{flag} cannot be set from a flag, which gives a number, a boolean "
        "or text. Set it in your code."
    )
    for kind in knob.kinds:
        try:
            return parse_list(flag, kind, [text])[0]
        except UsageError as error:
            refusal = error
    raise refusal
