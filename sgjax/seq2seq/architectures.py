"""The values of `--model`, what varies them, and the module that each one builds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sgjax.config.built_in import built_in
from sgjax.config.settings import setting
from sgjax.data.vocabulary import Vocabulary
from sgjax.engine.optim import NetworkSettings, tunable
from sgjax.errors import UsageError
from sgjax.models import hub
from sgjax.models.base import EncoderDecoder
from sgjax.models.cnn import ConvSeq2Seq
from sgjax.models.group import rotation
from sgjax.models.language.lstm import LSTM
from sgjax.models.language.mamba import Mamba
from sgjax.models.language.xlstm import XLSTM
from sgjax.models.prompted import Prompted
from sgjax.models.recurrent import CELLS, RecurrentSeq2Seq
from sgjax.models.style import (
    EMBEDDING_SCALES,
    CogsStyle,
    CsordasStyle,
    SmallInitStyle,
    Style,
    T5Style,
)
from sgjax.models.tagging import Tagger
from sgjax.models.transformer import DecoderOnly, Transformer
from sgjax.seq2seq import user_models

TRANSFORMERS = {
    "transformer": SmallInitStyle("sinusoid"),
    "transformer_rope": SmallInitStyle("rope"),
    "transformer_rope_published": SmallInitStyle("rope_published"),
    "transformer_relative": SmallInitStyle("relative"),
    "transformer_learned": SmallInitStyle("learned"),
    "cogs_transformer": CogsStyle(),
    "csordas_absolute": CsordasStyle("sinusoid"),
    "csordas_relative": CsordasStyle("transformer_xl"),
    "t5": T5Style(),
    "decoder_only": SmallInitStyle("sinusoid"),
}
RECURRENT_DECODERS = ("decoder_only_lstm", "mamba", "xlstm")
MODELS = (*TRANSFORMERS, "cnn", *CELLS, "equivariant", *RECURRENT_DECODERS)
POSITIONS = ("none", "sinusoid", "learned", "rope", "alibi", "relative", "randomized")
_CHOOSE_POSITIONS = ("transformer", "decoder_only", "cogs_transformer")  # The rest have their own.


@built_in
@dataclasses.dataclass(frozen=True)
class StyleSettings(NetworkSettings):
    """What varies a Transformer beyond its size."""

    positions: str | None = setting(
        None,
        f"Of {', '.join(_CHOOSE_POSITIONS)}. auto is sinusoid.",
        choices=POSITIONS,
        conditional=True,
    )
    shared_layers: bool = setting(
        False, "One layer's weights for all of a Transformer's stack.", conditional=True
    )
    copy_source: bool = setting(
        False, "Lets a Transformer's decoder copy words of the input.", conditional=True
    )
    embedding_scale: str | None = setting(
        None,
        "Of csordas_absolute: sinusoids scaled down, neither, or words scaled up. auto is down.",
        choices=EMBEDDING_SCALES,
        conditional=True,
    )
    feed_forward: int | None = tunable(
        None,
        "Hidden units of the csordas models. auto is 2 × width.",
        minimum=1,
        maximum=65536,
        conditional=True,
    )

    def style_changes(self) -> dict[str, Any]:
        """Fills in the model's own, and resets those that it lacks."""
        style = TRANSFORMERS.get(self.model)
        is_theirs, is_absolute = isinstance(style, CsordasStyle), self.model == "csordas_absolute"
        chooses = self.model in _CHOOSE_POSITIONS
        if self.positions and not chooses and (style or hub.is_named(self.model)):
            raise UsageError(
                f"--model={self.model} has positions of its own. Give --positions={self.positions} "
                f"with one of: {', '.join(_CHOOSE_POSITIONS)}."
            )
        return {
            "positions": self.positions or "sinusoid" if chooses else None,
            "shared_layers": self.shared_layers and style is not None,
            "copy_source": self.copy_source and style is not None and self.model != "decoder_only",
            "feed_forward": self.feed_forward or 2 * self.width if is_theirs else None,
            "embedding_scale": self.embedding_scale or "down" if is_absolute else None,
        }


def _style(style: Style, settings: Any, facts: "DataFacts") -> Style:
    changes = {"shared_layers": settings.shared_layers, "copies": settings.copy_source}
    changes["positions"] = settings.positions or style.positions
    changes["translations"] = tuple(map(tuple, facts.translations))
    changes["output_ratio"] = facts.output_ratio
    if isinstance(style, CsordasStyle):
        changes |= {"feed_forward": settings.feed_forward, "scale": settings.embedding_scale}
    return dataclasses.replace(style, **changes)


def positions_of(settings: StyleSettings) -> str | None:
    style = TRANSFORMERS.get(settings.model)
    return settings.positions or style.positions if style else None


def learns_positions(settings: StyleSettings) -> bool:
    return positions_of(settings) == "learned"


def draws_output_positions(settings: Any) -> bool:
    """Whether the model reads `DataFacts.output_ratio`."""
    return settings.positions == "randomized" and settings.output == "sequence"


def is_decoder_only(model: str) -> bool:
    if user_models.is_named(model):
        return user_models.is_decoder_only(model)
    return model in ("decoder_only", *RECURRENT_DECODERS)


def has_fixed_length(settings: StyleSettings) -> bool:
    """Checks whether the model has weights for each position, and so none for later ones."""
    if user_models.is_named(settings.model):
        return user_models.is_told_the_length(settings.model)
    return learns_positions(settings)


class DataFacts(NamedTuple):
    """What a model is told of its task's data.

    Attributes:
        vocabulary: The number of tokens.
        longest: The most tokens in a source or a target.
        cycles: Tokens that the task treats alike. Only `equivariant` is told of them.
        translations: Source tokens, and what a decoder that copies writes for each.
        output_ratio: The most target tokens for each of the source's.
    """

    vocabulary: int
    longest: int
    cycles: Sequence[list[int]] = ()
    translations: Sequence[Sequence[int]] = ()
    output_ratio: int = 1

    @classmethod
    def described(cls, about: Mapping[str, Any]) -> "DataFacts":
        """Reads what `Task.describe` gave."""
        optional = {name: about[name] for name in cls._field_defaults if name in about}
        return cls(len(Vocabulary(about["words"])), about["longest"], **optional)


def build_model(settings: Any, facts: DataFacts) -> EncoderDecoder:
    """Builds the model of resolved settings."""
    if settings.output == "sequence" and is_decoder_only(settings.model):
        facts = facts._replace(longest=2 * facts.longest)  # A row holds both sides.
    model = _network(settings, facts)
    if settings.output == "sequence":
        return model
    return Tagger(facts.vocabulary, model.width, model.layers, model, settings.output == "label")


def _network(settings: Any, facts: DataFacts) -> EncoderDecoder:
    vocabulary, longest = facts.vocabulary, facts.longest
    name, shape = settings.model, (vocabulary, settings.width, settings.layers)
    if user_models.is_named(name):
        fields = settings.model_fields
        return user_models.build(name, fields, vocabulary, longest)
    name = "t5" if hub.is_named(name) else name
    if name in TRANSFORMERS:
        kind = DecoderOnly if name == "decoder_only" else Transformer
        return kind(*shape, settings.heads, longest, _style(TRANSFORMERS[name], settings, facts))
    if name == "decoder_only_lstm":
        return Prompted(*shape, LSTM(*shape, embedding_width=settings.width))
    if name == "mamba":
        return Prompted(*shape, Mamba(*shape))
    if name == "xlstm":
        return Prompted(*shape, XLSTM(*shape, settings.heads))
    if name == "cnn":
        return ConvSeq2Seq(*shape, settings.kernel_size)
    if name == "equivariant":
        return RecurrentSeq2Seq(*shape, CELLS["lstm"], rotation(vocabulary, list(facts.cycles)))
    return RecurrentSeq2Seq(*shape, CELLS[name], rotation(vocabulary, []))
