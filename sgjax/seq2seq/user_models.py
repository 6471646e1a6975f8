"""`--model=package.module:Class`: loads the class, and turns flags into its fields."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from sgjax.config import knobs, user_code
from sgjax.errors import UsageError
from sgjax.models import frameworks, hub
from sgjax.models.plain import UsersEncoderDecoder, UsersLanguageModel, UsersModule
from sgjax.seq2seq.facts import DataFacts

FOLLOWS_FLAG = ("width", "layers", "heads", "kernel_size", "dropout")
_VOCABULARY_FIELDS = ("vocabulary", "vocab_size")
_LENGTH_FIELDS = ("longest", "max_length")
_FEATURE_FIELDS = ("input_features", "output_features")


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
    supplied = [*frameworks.adapter_of(kind).supplies, *_VOCABULARY_FIELDS, *_LENGTH_FIELDS]
    supplied += _FEATURE_FIELDS
    if asks_for_words(model):
        supplied.append("words")
    return {name: knob for name, knob in _arguments(kind).items() if name not in supplied}


def is_decoder_only(model: str) -> bool:
    return frameworks.is_decoder_only(load(model))


def is_told_the_length(model: str) -> bool:
    return bool(_arguments(load(model)).keys() & _LENGTH_FIELDS)


def asks_for_words(model: str) -> bool:
    """A field `words` that is declared as a number or a string stays a knob."""
    knob = _arguments(load(model)).get("words")
    return knob is not None and not knob.is_declared_as_scalar


def reads_position_ids(model: str) -> bool:
    kind = load(model)
    asks = frameworks.named_arguments(kind).intersection(frameworks.POSITION_ARGUMENTS)
    return bool(asks or getattr(kind, "packed", False))


def check_takes_vectors_and_words(model: str) -> None:
    if is_decoder_only(model) and not getattr(load(model), "packed", False):
        raise UsageError(
            f"--model={model} gets one array, which cannot hold a source of vectors and a target "
            "of words. Set packed = True on it, or give --output=label, tags or values."
        )


def build(
    model: str, values: knobs.Values, facts: DataFacts
) -> UsersEncoderDecoder | UsersLanguageModel:
    kind = load(model)
    outputs = facts.values or facts.vocabulary
    supplied: dict[str, Any] = {
        **dict.fromkeys(_VOCABULARY_FIELDS, facts.vocabulary),
        **dict.fromkeys(_LENGTH_FIELDS, facts.longest),
        "input_features": facts.features,
        "output_features": outputs,
    }
    if asks_for_words(model):
        supplied["words"] = facts.token_words
    taken = {name: value for name, value in supplied.items() if name in _arguments(kind)}
    users = UsersModule(kind, (*values, *taken.items()), outputs)
    wrapper = UsersLanguageModel if is_decoder_only(model) else UsersEncoderDecoder
    return wrapper(facts.vocabulary, 0, 0, users)


def _arguments(kind: Any) -> dict[str, knobs.Knob]:
    if issubclass(kind, nn.Module):
        return knobs.of_dataclass(kind)
    return dict(list(knobs.of_signature(kind.__init__).items())[1:])
