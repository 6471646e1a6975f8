"""The one registry of models: each value of `--model`, and the module that it builds."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from sgjax.errors import UsageError
from sgjax.models import hub
from sgjax.models.base import EncoderDecoder
from sgjax.models.cnn import ConvSeq2Seq
from sgjax.models.decoder_only import DecoderOnly
from sgjax.models.group import rotation
from sgjax.models.language.base import LanguageModel
from sgjax.models.language.linear import Linear
from sgjax.models.language.lstm import LSTM
from sgjax.models.language.mamba import Mamba
from sgjax.models.language.transformer import CausalTransformer
from sgjax.models.language.xlstm import XLSTM
from sgjax.models.positions import RANDOM_RANGE
from sgjax.models.recurrent import CELLS, RecurrentSeq2Seq
from sgjax.models.style import (
    CogsStyle,
    CsordasStyle,
    LlamaStyle,
    PostNormStyle,
    SmallInitStyle,
    Style,
    T5Style,
)
from sgjax.models.tagging import Tagger
from sgjax.models.transformer import Transformer
from sgjax.seq2seq import user_models
from sgjax.seq2seq.facts import DataFacts

POSITIONS = ("none", "sinusoid", "learned", "rope", "alibi", "relative", "randomized")
_RULES_EMBEDDING_WIDTH = 10

Network = EncoderDecoder | LanguageModel


class Architecture(NamedTuple):
    """One model, and the settings that apply to it.

    Attributes:
        build: Takes resolved settings and the facts of the data.
        style: Of a Transformer.
        chooses_positions: Whether it takes --positions. Other Transformers have their own.
        feed_forward: Its hidden units for each of the width, if it takes --feed_forward.
        tags: Whether it gives labels, tags and values.
        fixed_length: Whether it has weights for each position, whatever its settings.
        folder: The entry of a run's parameters that holds a language model's, if any.
        offered: Whether --model takes its name. If not, only a study builds it.
    """

    build: Callable[[Any, DataFacts], Network]
    decoder_only: bool = False
    style: Style | None = None
    chooses_positions: bool = False
    feed_forward: int | None = None
    heads: bool = False
    dropout: bool = True
    tags: bool = True
    fixed_length: bool = False
    folder: str | None = None
    offered: bool = True


def _shape(settings: Any, facts: DataFacts) -> tuple[int, int, int]:
    return facts.vocabulary, settings.width, settings.layers


def _transformer(style: Style, decoder_only: bool = False, **details: Any) -> Architecture:
    def build(settings: Any, facts: DataFacts) -> Network:
        changes = {
            "positions": settings.positions or style.positions,
            "shared_layers": settings.shared_layers,
            "copies": settings.copy_source,
            "translations": tuple(map(tuple, facts.translations)),
            "output_ratio": facts.output_ratio,
        }
        if factor := details.get("feed_forward"):
            changes["feed_forward"] = settings.feed_forward or factor * settings.width
        if isinstance(style, CsordasStyle):
            changes["scale"] = settings.embedding_scale
        kind = CausalTransformer if decoder_only else Transformer
        own = dataclasses.replace(style, **changes)
        return kind(*_shape(settings, facts), settings.heads, longest=facts.longest, style=own)

    return Architecture(build, decoder_only, style, heads=True, **details)


def _recurrent(cell: str, equivariant: bool = False) -> Architecture:
    def build(settings: Any, facts: DataFacts) -> Network:
        symmetry = rotation(facts.vocabulary, list(map(list, facts.cycles)) if equivariant else [])
        return RecurrentSeq2Seq(*_shape(settings, facts), CELLS[cell], symmetry)

    return Architecture(build, tags=not equivariant)


def _cnn(settings: Any, facts: DataFacts) -> Network:
    return ConvSeq2Seq(*_shape(settings, facts), settings.kernel_size)


def _lstm(embedding_width: int | None = None, **details: Any) -> Architecture:
    def build(settings: Any, facts: DataFacts) -> Network:
        return LSTM(*_shape(settings, facts), embedding_width or settings.width)

    return Architecture(build, decoder_only=True, **details)


def _mamba(variant: dict[str, Any], **details: Any) -> Architecture:
    def build(settings: Any, facts: DataFacts) -> Network:
        return Mamba(*_shape(settings, facts), **variant)

    return Architecture(build, decoder_only=True, dropout=False, **details)


def _xlstm(**details: Any) -> Architecture:
    def build(settings: Any, facts: DataFacts) -> Network:
        return XLSTM(*_shape(settings, facts), settings.heads)

    return Architecture(build, decoder_only=True, heads=True, dropout=False, **details)


def _linear(as_published: bool) -> Architecture:
    def build(settings: Any, facts: DataFacts) -> Network:
        context = facts.longest // 2 if facts.is_text else facts.longest  # A text has one side.
        return Linear(*_shape(settings, facts), context, as_published)

    return Architecture(build, decoder_only=True, dropout=False, fixed_length=True, offered=False)


_RULES_MAMBA = {"span": 8, "embedding_std": 1.0, "scales_residuals": False}
ARCHITECTURES = {
    "transformer": _transformer(SmallInitStyle("sinusoid"), chooses_positions=True),
    "transformer_rope": _transformer(SmallInitStyle("rope")),
    "transformer_rope_published": _transformer(SmallInitStyle("rope_published")),
    "transformer_relative": _transformer(SmallInitStyle("relative")),
    "transformer_learned": _transformer(SmallInitStyle("learned")),
    "cogs_transformer": _transformer(CogsStyle(), chooses_positions=True),
    "csordas_absolute": _transformer(CsordasStyle("sinusoid"), feed_forward=2),
    "csordas_relative": _transformer(CsordasStyle("transformer_xl"), feed_forward=2),
    "t5": _transformer(T5Style()),
    "decoder_only": _transformer(
        SmallInitStyle("sinusoid"), decoder_only=True, chooses_positions=True
    ),
    "llama": _transformer(LlamaStyle(rope_base=100.0), decoder_only=True, feed_forward=2),
    "cnn": Architecture(_cnn, tags=False),
    **{cell: _recurrent(cell) for cell in CELLS},
    "equivariant": _recurrent("lstm", equivariant=True),
    "decoder_only_lstm": _lstm(folder="decoder"),
    "mamba": _mamba({}, folder="decoder"),
    "xlstm": _xlstm(folder="decoder"),
    # The networks of Mészáros et al. (2024).
    "rules_transformer": _transformer(
        PostNormStyle(), decoder_only=True, chooses_positions=True, feed_forward=4
    ),
    "rules_mamba": _mamba(_RULES_MAMBA, folder="decoder"),
    "rules_lstm": _lstm(_RULES_EMBEDDING_WIDTH, offered=False),
    "rules_linear": _linear(as_published=False),
    "rules_linear_published": _linear(as_published=True),  # It reads the future.
}
MODELS = tuple(name for name, entry in ARCHITECTURES.items() if entry.offered)
DECODERS = tuple(name for name in MODELS if ARCHITECTURES[name].decoder_only)
CHOOSE_POSITIONS = tuple(name for name in MODELS if ARCHITECTURES[name].chooses_positions)


def architecture_of(name: str) -> Architecture:
    """A user's class is imported for it."""
    if user_models.is_named(name):
        is_decoder = user_models.is_decoder_only(name)
        return Architecture(
            lambda settings, facts: user_models.build(name, settings.model_fields, facts),
            decoder_only=is_decoder,
            tags=is_decoder,
            fixed_length=user_models.is_told_the_length(name),
        )
    return ARCHITECTURES["t5" if hub.is_named(name) else name]


def positions_of(settings: Any) -> str | None:
    """The position scheme of a built-in Transformer. It imports nothing."""
    entry = ARCHITECTURES.get(settings.architecture)
    return settings.positions or entry.style.positions if entry and entry.style else None


def learns_positions(settings: Any) -> bool:
    return positions_of(settings) == "learned"


def draws_output_positions(settings: Any) -> bool:
    """Whether the model reads `DataFacts.output_ratio`."""
    return settings.positions == "randomized" and settings.output == "sequence"


def has_fixed_length(settings: Any) -> bool:
    """Checks whether the model has weights for each position, and so none for later ones."""
    return architecture_of(settings.architecture).fixed_length or learns_positions(settings)


def check_lengths(settings: Any, lengths: Iterable[tuple[int, int]]) -> None:
    """Refuses sources and targets, of so many tokens, that the positions cannot tell apart."""
    if settings.positions != "randomized":
        return
    if settings.output != "sequence":
        tokens = max(source for source, _ in lengths)
    elif architecture_of(settings.architecture).decoder_only:
        tokens = max(source + target for source, target in lengths)
    else:
        tokens = max(max(sides) for sides in lengths)
    if tokens > RANDOM_RANGE:
        raise UsageError(
            f"--positions=randomized has {RANDOM_RANGE:,} positions, and the model would read "
            f"{tokens:,} tokens. Shorten the examples, or give other --positions."
        )


def reads_position_ids(settings: Any) -> bool:
    name = settings.architecture
    if user_models.is_named(name):
        return user_models.reads_position_ids(name)
    return name == "cnn" or hub.is_named(name) or positions_of(settings) not in (None, "none")


def build_model(settings: Any, facts: DataFacts, name: str | None = None) -> EncoderDecoder:
    """Builds the model of resolved settings or, given its `name`, another with those settings."""
    architecture = architecture_of(name or settings.architecture)
    if settings.output == "sequence" and architecture.decoder_only:
        facts = facts._replace(longest=2 * facts.longest)  # A row holds both sides.
    model = architecture.build(settings, facts)
    shape = facts.vocabulary, model.width, model.layers
    if isinstance(model, LanguageModel):
        separators = not (facts.is_text or settings.is_language_model)
        folder = None if settings.is_language_model else architecture.folder
        model = DecoderOnly(*shape, model, separators, folder)
    if settings.output == "sequence":
        return model
    return Tagger(*shape, model, settings.output == "label", facts.values)
