"""`--model=package.module:Class`: loads the class, and turns flags into its fields."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from sgjax.config import knobs, user_code
from sgjax.errors import UsageError
from sgjax.models import frameworks, hub
from sgjax.models.plain import Plain

FOLLOWS_FLAG = ("width", "layers", "heads", "kernel_size", "dropout")
_VOCABULARY_FIELDS = ("vocabulary", "vocab_size")
_LENGTH_FIELDS = ("longest", "max_length")


def is_named(model: str) -> bool:
    return ":" in model and not hub.is_named(model)


def load(model: str) -> type:
    found = user_code.load("model", model)
    if frameworks.adapter_of(found) is None:
        raise UsageError(
            f"--model={model} is no flax.linen.Module, flax.nnx.Module or equinox.Module. "
            "Name a class that is."
        )
    return found


def defaults(model: str) -> dict[str, Any]:
    """The class's own defaults for the settings that it shares with sgjax."""
    declared = fields(model)
    own = {name: declared[name].default for name in FOLLOWS_FLAG if name in declared}
    return {name: value for name, value in own.items() if isinstance(value, int | float)}


def resolve_fields(model: str, given: knobs.Values, shared: Mapping[str, Any]) -> knobs.Values:
    """A value for each field that a flag can set. `shared` holds those of FOLLOWS_FLAG."""
    return knobs.resolve("model", model, fields(model), given, shared)


def fields(model: str) -> dict[str, knobs.Knob]:
    """Those that sgjax does not fill in."""
    kind = load(model)
    supplied = (*frameworks.adapter_of(kind).supplies, *_VOCABULARY_FIELDS, *_LENGTH_FIELDS)
    return {name: knob for name, knob in _arguments(kind).items() if name not in supplied}


def is_decoder_only(model: str) -> bool:
    return frameworks.is_decoder_only(load(model))


def is_told_the_length(model: str) -> bool:
    return bool(_arguments(load(model)).keys() & _LENGTH_FIELDS)


def build(model: str, values: knobs.Values, vocabulary: int, longest: int) -> Plain:
    kind = load(model)
    supplied = dict.fromkeys(_VOCABULARY_FIELDS, vocabulary) | dict.fromkeys(
        _LENGTH_FIELDS, longest
    )
    taken = {name: value for name, value in supplied.items() if name in _arguments(kind)}
    return Plain(vocabulary, 0, 0, kind, (*values, *taken.items()))


def _arguments(kind: Any) -> dict[str, knobs.Knob]:
    if issubclass(kind, nn.Module):
        return knobs.of_dataclass(kind)
    return dict(list(knobs.of_signature(kind.__init__).items())[1:])
