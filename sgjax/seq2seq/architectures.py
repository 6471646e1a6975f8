"""The values of `--model`, and the module that each one builds."""

from typing import Any

from sgjax.models import hub
from sgjax.models.base import EncoderDecoder
from sgjax.models.cnn import ConvSeq2Seq
from sgjax.models.group import rotation
from sgjax.models.recurrent import CELLS, RecurrentSeq2Seq
from sgjax.models.style import CogsStyle, SmallInitStyle, T5Style
from sgjax.models.transformer import DecoderOnly, Transformer
from sgjax.seq2seq import user_models

TRANSFORMERS = {
    "transformer": SmallInitStyle("sinusoid"),
    "transformer_rope": SmallInitStyle("rope"),
    "transformer_rope_published": SmallInitStyle("rope_published"),
    "transformer_relative": SmallInitStyle("relative"),
    "transformer_learned": SmallInitStyle("learned"),
    "cogs_transformer": CogsStyle(),
    "t5": T5Style(),
    "decoder_only": SmallInitStyle("sinusoid"),
}
MODELS = (*TRANSFORMERS, "cnn", *CELLS, "equivariant")


def build_model(
    settings: Any, vocabulary: int, longest: int, cycles: list[list[int]]
) -> EncoderDecoder:
    """The model of resolved Seq2SeqSettings.

    Args:
        longest: The most tokens in a source or a target.
        cycles: Tokens that the task treats alike. Only `equivariant` is told of them.
    """
    name, shape = settings.model, (vocabulary, settings.width, settings.layers)
    if user_models.is_named(name):
        fields = settings.model_fields
        return user_models.build(name, settings.model_digest, fields, vocabulary, longest)
    name = "t5" if hub.is_named(name) else name
    if name in TRANSFORMERS:
        kind = DecoderOnly if name == "decoder_only" else Transformer
        return kind(*shape, settings.heads, longest, TRANSFORMERS[name])
    if name == "cnn":
        return ConvSeq2Seq(*shape, settings.kernel_size)
    if name == "equivariant":
        return RecurrentSeq2Seq(*shape, CELLS["lstm"], rotation(vocabulary, cycles))
    return RecurrentSeq2Seq(*shape, CELLS[name], rotation(vocabulary, []))
