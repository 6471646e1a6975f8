"""PyTorch ports of our models, for padded batches."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

PAD = 0


def sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    frequencies = 10_000.0 ** -(torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = nn.Dropout(dropout)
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
        self.value = nn.Linear(width, 4 * width)
        self.gate = nn.Linear(width, 4 * width)
        self.output = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.value(x) * functional.gelu(self.gate(x)))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, decoder: bool) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads, dropout)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width)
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


class DecoderOnly(nn.Module):
    def __init__(self, settings: Any, vocabulary: int) -> None:
        super().__init__()
        self.decoder = Stack(settings, vocabulary, decoder=False)
        self.logits = nn.Linear(settings.width, vocabulary)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        steps = torch.arange(target.shape[1], device=target.device)
        places = (source != PAD).sum(1, keepdim=True) + steps  # Each target follows its source.
        joined = functional.pad(source, (0, target.shape[1])).scatter(1, places, target)
        columns = torch.arange(joined.shape[1], device=target.device)
        states = self.decoder(joined, columns[:, None] < columns)
        return self.logits(states.take_along_dim(places[..., None], 1))


class ConvSide(nn.Module):
    def __init__(self, settings: Any, vocabulary: int, decoder: bool) -> None:
        super().__init__()
        width = settings.width
        size = settings.kernel_size
        layers = range(settings.layers)
        self.margins = (size - 1, 0) if decoder else ((size - 1) // 2, size // 2)
        self.embedding = nn.Embedding(vocabulary, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.input = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.convolution = nn.ModuleList(nn.Conv1d(width, 2 * width, size) for _ in layers)
        self.residual = nn.ModuleList(
            nn.Linear(width, width) if n else nn.Identity() for n in layers
        )
        self.query = nn.ModuleList(nn.Linear(width, width) for _ in layers if decoder)

    def forward(self, ids: Tensor, *memory: Tensor) -> tuple[Tensor, Tensor]:
        half = math.sqrt(0.5)
        embedded = self.embedding(ids)
        embedded = self.dropout(embedded + sinusoids(ids.shape[1], embedded.shape[2], ids.device))
        x = projected = self.input(embedded)
        for layer, convolution in enumerate(self.convolution):
            residual = self.residual[layer](x if layer or memory else embedded)
            x = (self.dropout(x) * (ids != PAD)[..., None]).transpose(1, 2)
            x = functional.glu(convolution(functional.pad(x, self.margins)), 1).transpose(1, 2)
            if memory:
                keys, values, padding = memory
                scores = ((self.query[layer](x) + embedded) * half) @ keys.transpose(1, 2)
                read = scores.masked_fill(padding, -math.inf).softmax(-1) @ values
                x = (x + read * (~padding).sum(-1, keepdim=True).sqrt()) * half
            x = (x + residual) * half
        return self.output(x), projected


class CNN(nn.Module):
    def __init__(self, settings: Any, vocabulary: int) -> None:
        super().__init__()
        self.encoder = ConvSide(settings, vocabulary, decoder=False)
        self.decoder = ConvSide(settings, vocabulary, decoder=True)
        self.logits = nn.Linear(settings.width, vocabulary)
        self.share = 1 / (2 * settings.layers)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        keys, values = self.encoder(source)
        keys = self.share * keys + (1 - self.share) * keys.detach()
        x, _ = self.decoder(target, keys, values, (source == PAD)[:, None])
        return self.logits(self.decoder.dropout(x))


class Recurrent(nn.Module):
    """Built on PyTorch's own recurrent layers, with teacher forcing."""

    def __init__(self, settings: Any, vocabulary: int) -> None:
        super().__init__()
        width = settings.width
        kind = settings.model.upper()
        self.source_embedding = nn.Embedding(vocabulary, width)
        self.target_embedding = nn.Embedding(vocabulary, 2 * width)
        self.encoder = getattr(nn, kind)(width, width, settings.layers, bidirectional=True)
        self.cell = getattr(nn, f"{kind}Cell")(2 * width, 2 * width)
        self.combine = nn.Linear(4 * width, 2 * width)
        self.logits = nn.Linear(2 * width, vocabulary)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        padding = source == PAD
        lengths = (~padding).sum(1).cpu()
        packed = rnn.pack_padded_sequence(self.source_embedding(source), lengths, True, False)
        encoded, finals = self.encoder(packed)
        memory, _ = rnn.pad_packed_sequence(encoded, True, total_length=source.shape[1])
        paired = isinstance(finals, tuple)
        state = tuple(torch.cat([f[-2], f[-1]], -1) for f in (finals if paired else [finals]))
        outputs = []
        for word in self.dropout(self.target_embedding(target)).unbind(1):
            scores = (memory @ state[0][..., None])[..., 0].masked_fill(padding, -math.inf)
            context = (scores.softmax(-1)[:, None] @ memory)[:, 0]
            x = self.combine(torch.cat([word, context], -1)).relu()
            state = self.cell(x, state) if paired else (self.cell(x, state[0]),)
            outputs.append(state[0])
        return self.logits(torch.stack(outputs, 1))


PORTS = {
    "transformer": Transformer,
    "decoder_only": DecoderOnly,
    "cnn": CNN,
    "rnn": Recurrent,
    "gru": Recurrent,
    "lstm": Recurrent,
}
