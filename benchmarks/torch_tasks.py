"""The PyTorch script that a researcher would write for a task of `benchmarks.tasks`."""

import itertools
from collections.abc import Callable
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import ports
from benchmarks.shapes import CLIP_NORM, FEATURES, LEARNING_RATE, Shape

Cache = list[Tensor]  # A layer's keys and values so far, or nothing.


class Block(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool = True, crosses: bool = False) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.value_gate, self.output = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        if crosses:
            self.cross_norm, self.cross_mix = nn.LayerNorm(width), nn.Linear(width, width)
            self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)

    def by_head(self, projected: Tensor, parts: int) -> Tensor:
        """[part, batch, head, L, channel]"""
        return projected.unflatten(-1, (parts, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def forward(
        self, x: Tensor, memory: Tensor | None = None, cache: Cache | None = None
    ) -> Tensor:
        query, key, value = self.by_head(self.query_key_value(self.attention_norm(x)), 3)
        causal = self.causal and not cache
        if cache:
            key, value = torch.cat([cache[0], key], 2), torch.cat([cache[1], value], 2)
        if cache is not None:
            cache[:] = key, value
        read = functional.scaled_dot_product_attention(query, key, value, is_causal=causal)
        x = x + self.mix(read.transpose(1, 2).flatten(2))
        if memory is not None:
            (query,) = self.by_head(self.query(self.cross_norm(x)), 1)
            key, value = self.by_head(self.key_value(memory), 2)
            read = functional.scaled_dot_product_attention(query, key, value)
            x = x + self.cross_mix(read.transpose(1, 2).flatten(2))
        value, gate = self.value_gate(self.feed_forward_norm(x)).chunk(2, -1)
        return x + self.output(value * functional.gelu(gate))


class Transformer(nn.Module):
    def __init__(self, shape: Shape, causal: bool = True, crosses: bool = False) -> None:
        super().__init__()
        self.positions = nn.Buffer(torch.randn(shape.source + 1 + shape.target, shape.width))
        self.blocks = nn.ModuleList(
            Block(shape.width, shape.heads, causal, crosses) for _ in range(shape.layers)
        )
        self.norm = nn.LayerNorm(shape.width)

    def forward(
        self, x: Tensor, memory: Tensor | None = None, caches: list[Cache] | None = None
    ) -> Tensor:
        start = caches[0][0].shape[2] if caches and caches[0] else 0
        x = x + self.positions[start : start + x.shape[1]]
        for layer, block in enumerate(self.blocks):
            x = block(x, memory, caches[layer] if caches else None)
        return self.norm(x)


class LSTM(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.layers = nn.LSTM(shape.width, shape.width, shape.layers, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)[0]


class DecoderOnly(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        vocabulary, of_values = shape.words + 2, shape.output == "values"  # A separator and an end.
        self.embedding = (
            nn.Linear(FEATURES, shape.width) if of_values else nn.Embedding(vocabulary, shape.width)
        )
        self.body = LSTM(shape) if shape.model == "decoder_only_lstm" else Transformer(shape)
        self.logits = nn.Linear(shape.width, 1 if of_values else vocabulary)

    def forward(self, tokens: Tensor, places: int) -> Tensor:
        """Only the last places have labels, and only they get logits."""
        return self.logits(self.body(self.embedding(tokens))[:, -places:])


class FusedTransformer(nn.Module):
    """`ports.Transformer` with PyTorch's fused attention."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.source = nn.Embedding(shape.words + 2, shape.width)
        self.target = nn.Embedding(shape.words + 2, shape.width)
        self.encoder = Transformer(shape, causal=False)
        self.decoder = Transformer(shape, crosses=True)
        self.logits = nn.Linear(shape.width, shape.words + 2)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return self.logits(self.decoder(self.target(target), self.encoder(self.source(source))))


class EncoderDecoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        settings = SimpleNamespace(**shape._asdict(), dropout=0.0, kernel_size=5)
        self.network = (
            FusedTransformer(shape)
            if shape.model == "transformer"
            else ports.PORTS[shape.model](settings, shape.words + 2)
        )

    def forward(self, tokens: Tensor, places: int) -> Tensor:
        return self.network(tokens[:, :-places], tokens[:, -places:])


class Model(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        has_encoder = shape.model in ("transformer", "cnn", "gru", "lstm")
        self.network = EncoderDecoder(shape) if has_encoder else DecoderOnly(shape)

    def forward(self, tokens: Tensor, labels: Tensor, scores: bool = False) -> list[Tensor]:
        """Returns the loss and, with `scores`, which examples are right."""
        outputs = self.network(tokens, labels.shape[1]).float()
        if labels.is_floating_point():
            return [functional.mse_loss(outputs[..., 0], labels)]
        loss = functional.cross_entropy(outputs.flatten(0, 1), labels.flatten())
        return [loss, (outputs.argmax(-1) == labels).all(1)] if scores else [loss]


def batch(shape: Shape) -> tuple[Tensor, Tensor]:
    """The source, a separator and the target; and the target and an end, or other outputs."""
    if shape.output == "values":
        size = (shape.batch_size, shape.source)
        return torch.randn(*size, FEATURES), torch.randn(size)
    length = shape.source + 1 + shape.target if shape.target else shape.source
    places = shape.source if shape.output == "tags" else shape.target + 1
    # The ports take 0 for padding.
    tokens = 1 + torch.randint(shape.words, (shape.batch_size, length))
    return tokens, torch.randint(shape.words, (shape.batch_size, places))


def _autocast(precision: str) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16")


# Each of the next three returns a function that takes one batch on one core.


def training(shape: Shape, precision: str, compiled: bool) -> Callable[[], int]:
    torch.set_num_threads(1)
    model = Model(shape)
    loss_of = torch.compile(model) if compiled else model
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    batches = itertools.cycle([batch(shape) for _ in range(64)])

    def take_step() -> int:
        optimizer.zero_grad()
        with _autocast(precision):
            (loss,) = loss_of(*next(batches))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        return 1

    return take_step


def evaluation(shape: Shape, precision: str, compiled: bool) -> Callable[[], int]:
    """By teacher forcing, as ours is."""
    torch.set_num_threads(1)
    scores_of = torch.compile(Model(shape)) if compiled else Model(shape)
    batches = itertools.cycle([batch(shape) for _ in range(64)])

    def score() -> int:
        with torch.inference_mode(), _autocast(precision):
            scores_of(*next(batches), scores=True)
        return 1

    return score


def decoding(shape: Shape, precision: str, compiled: bool) -> Callable[[], int]:
    """Greedily and from a cache. Ours also scores by teacher forcing, and calls a metric."""
    torch.set_num_threads(1)
    model = DecoderOnly(shape)
    batches = itertools.cycle([batch(shape) for _ in range(64)])

    def next_token(tokens: Tensor, caches: list[Cache]) -> Tensor:
        states = model.body(model.embedding(tokens), None, caches)
        return model.logits(states[:, -1:]).argmax(-1)

    step = torch.compile(next_token, dynamic=True) if compiled else next_token

    def write() -> int:
        tokens = next(batches)[0][:, : shape.source + 1]
        caches: list[Cache] = [[] for _ in range(shape.layers)]
        with torch.inference_mode(), _autocast(precision):
            for _ in range(shape.target + 1):
                tokens = step(tokens, caches)
        return 1

    return write
