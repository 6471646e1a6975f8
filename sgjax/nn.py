"""The public models and layers, as Flax Linen modules. docs/reference/layers.md describes them."""

from sgjax.data.examples import Tokens
from sgjax.kernels.losses import cross_entropy
from sgjax.models.attention import Attention, View
from sgjax.models.base import EncoderDecoder
from sgjax.models.cnn import ConvSeq2Seq
from sgjax.models.decoder_only import DecoderOnly
from sgjax.models.decoding import decode, greedy, sampling
from sgjax.models.dropout import Dropout, DropoutRng
from sgjax.models.language.base import LanguageModel
from sgjax.models.language.lstm import LSTM
from sgjax.models.language.mamba import Mamba
from sgjax.models.language.transformer import CausalTransformer
from sgjax.models.language.xlstm import XLSTM
from sgjax.models.layers import Dense, Embedding, LayerNorm, RMSNorm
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
from sgjax.models.transformer import Block, FeedForward, Transformer

__all__ = [
    "CELLS",
    "LSTM",
    "XLSTM",
    "Attention",
    "Block",
    "CausalTransformer",
    "CogsStyle",
    "ConvSeq2Seq",
    "CsordasStyle",
    "DecoderOnly",
    "Dense",
    "Dropout",
    "DropoutRng",
    "Embedding",
    "EncoderDecoder",
    "FeedForward",
    "LanguageModel",
    "LayerNorm",
    "LlamaStyle",
    "Mamba",
    "PostNormStyle",
    "RMSNorm",
    "RecurrentSeq2Seq",
    "SmallInitStyle",
    "Style",
    "T5Style",
    "Tokens",
    "Transformer",
    "View",
    "cross_entropy",
    "decode",
    "greedy",
    "sampling",
]
