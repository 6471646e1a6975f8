"""PyTorch twins of our models, for padded batches. Their modules are named as ours are."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

PAD = 0


def sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    frequencies = 10_000.0 ** -(torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor, context: Tensor, hidden: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # [batch, head, token, channel]
            for part in (self.query(x), self.key(context), self.value(context))
        )
        scores = query @ key.transpose(2, 3) / math.sqrt(query.shape[-1])
        weights = self.dropout(scores.masked_fill(hidden, -math.inf).softmax(-1))
        return self.output((weights @ value).transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.value, self.gate = nn.Linear(width, 4 * width), nn.Linear(width, 4 * width)
        self.output = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.value(x) * functional.gelu(self.gate(x)))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, decoder: bool) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.attention_norm, self.attention = nn.LayerNorm(width), Attention(width, heads, dropout)
        self.feed_forward_norm, self.feed_forward = nn.LayerNorm(width), FeedForward(width)
        if decoder:
            self.cross_attention_norm = nn.LayerNorm(width)
            self.cross_attention = Attention(width, heads, dropout)

    def forward(self, x: Tensor, hidden: Tensor, *memory: Tensor) -> Tensor:
        y = self.attention_norm(x)
        x = x + self.dropout(self.attention(y, y, hidden))
        if memory:
            x = x + self.dropout(self.cross_attention(self.cross_attention_norm(x), *memory))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class Stack(nn.Module):
    def __init__(self, settings: Any, vocabulary: int, decoder: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, settings.width)
        self.layer = nn.ModuleList(
            Block(settings.width, settings.heads, settings.dropout, decoder)
            for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, ids: Tensor, hidden: Tensor, *memory: Tensor) -> Tensor:
        x = 2 * self.embedding(ids)
        x = x + sinusoids(ids.shape[1], x.shape[2], x.device)
        for block in self.layer:
            x = block(x, hidden, *memory)
        return self.norm(x)


class Transformer(nn.Module):
    def __init__(self, settings: Any, vocabulary: int) -> None:
        super().__init__()
        self.encoder = Stack(settings, vocabulary, decoder=False)
        self.decoder = Stack(settings, vocabulary, decoder=True)
        self.logits = nn.Linear(settings.width, vocabulary)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        padding = (source == PAD)[:, None, None]
        columns = torch.arange(target.shape[1], device=target.device)
        future = columns[:, None] < columns
        return self.logits(self.decoder(target, future, self.encoder(source, padding), padding))


TWINS = {"transformer": Transformer}


def load_flax_params(twin: nn.Module, params: Mapping[str, Any]) -> None:
    """Copies our parameters into the twin. Each of its parameters must get exactly one."""

    def entries(tree: Mapping[str, Any], prefix: str) -> Any:
        for name, value in tree.items():
            if isinstance(value, Mapping):
                yield from entries(value, f"{prefix}{name.replace('layer_', 'layer.')}.")
            else:
                array = np.array(value).T if name == "kernel" else np.array(value)
                yield prefix + ("bias" if name == "bias" else "weight"), torch.tensor(array)

    twin.load_state_dict(dict(entries(params, "")))
