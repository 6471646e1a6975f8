"""The PyTorch script that a researcher would write for a task of `benchmarks.tasks`."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.shapes import CLIP_NORM, LEARNING_RATE, Shape


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.value_gate, self.output = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        projected = self.query_key_value(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)  # Each is [batch, head, L, channel].
        read = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(read.transpose(1, 2).flatten(2))
        value, gate = self.value_gate(self.feed_forward_norm(x)).chunk(2, -1)
        return x + self.output(value * functional.gelu(gate))


class Transformer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.positions = nn.Buffer(torch.randn(shape.source + 1 + shape.target, shape.width))
        blocks = [Block(shape.width, shape.heads) for _ in range(shape.layers)]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(shape.width))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(x + self.positions[: x.shape[1]])


class LSTM(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.layers = nn.LSTM(shape.width, shape.width, shape.layers, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)[0]


class Model(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        vocabulary = shape.words + 2  # With a separator and an end.
        self.embedding = nn.Embedding(vocabulary, shape.width)
        self.body = LSTM(shape) if shape.model == "decoder_only_lstm" else Transformer(shape)
        self.logits = nn.Linear(shape.width, vocabulary)

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        """Returns the loss. Only the last places have labels, and only they get logits."""
        states = self.body(self.embedding(tokens))[:, -labels.shape[1] :]
        return functional.cross_entropy(self.logits(states).float().flatten(0, 1), labels.flatten())


def batch(shape: Shape) -> tuple[Tensor, Tensor]:
    """The source, a separator and the target; and the target and an end, or else one label."""
    length = shape.source + 1 + shape.target if shape.target else shape.source
    tokens = torch.randint(shape.words, (shape.batch_size, length))
    return tokens, torch.randint(shape.words, (shape.batch_size, shape.target + 1))


def training(shape: Shape, precision: str, compiled: bool) -> Callable[[], int]:
    """Returns a function that takes a step on one core."""
    torch.set_num_threads(1)
    model = Model(shape)
    loss_of = torch.compile(model) if compiled else model
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    batches = itertools.cycle([batch(shape) for _ in range(64)])

    def take_step() -> int:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            loss = loss_of(*next(batches))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        return 1

    return take_step
