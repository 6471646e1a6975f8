"""Seeded calls of each operation. A case gives a function and the arrays to differentiate it by."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sgjax.kernels import adamw, dense, dispatch, losses, norms, scans
from sgjax.kernels.attention import AttentionMask, Bias, attention
from sgjax.kernels.dropout import Mask, dropout

WIDTHS = (1, 3, 8, 10, 16, 33, 64, 70)
ROWS = (1, 5, 7, 32, 97, 205)


class Draw:
    """Seed 0 takes the largest sizes, and seed 1 the smallest."""

    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)

    def size(self, options, largest=None):
        if self.seed < 2:
            return options[0] if self.seed else largest or options[-1]
        return int(self.rng.choice(options))

    def array(self, *shape, scale=1):
        return (scale * self.rng.normal(size=shape)).astype("f")

    def layer(self, inputs, outputs, bias=True):
        return self.array(inputs, outputs, scale=inputs**-0.5), self.array(
            outputs
        ) if bias else None

    def mask(self, tokens, keys=None):
        """With an odd seed it follows the tokens, of which there are [R, C] or [N]."""
        seed, stream = self.rng.integers(2**32, size=2, dtype="u4")
        if self.seed % 3 == 1:
            return None
        mask = Mask(jnp.asarray(seed), jnp.float32(0.3), stream)
        if self.seed % 2 == 0:
            return mask
        token_seeds = jnp.asarray(self.rng.integers(2**32, size=tokens, dtype="u4"))
        places = keys and jnp.asarray(self.rng.integers(50, size=(tokens[0], keys)))
        return mask._replace(token_seeds=token_seeds, key_places=places)

    def packed(self, rows, columns, examples=4):
        """Segments and positions. Some examples are empty or in two parts, and 0 is padding."""
        segments = np.sort(self.rng.integers(1, examples + 1, (rows, columns)), 1)
        segments = np.roll(segments, self.seed % 3, 1) * (self.rng.random(segments.shape) < 0.9)
        same = segments[:, :, None] == segments[:, None, :]
        return segments.astype("i4"), np.tril(same, -1).sum(-1, dtype="i4")


def linears(draw):
    inputs, biased = draw.size(WIDTHS, 300), draw.seed % 2 == 0
    layers = [draw.layer(inputs, draw.size(WIDTHS, 128), biased) for _ in range(1 + draw.seed % 3)]
    x = draw.array(draw.size(ROWS), inputs)
    if draw.seed % 3 == 2:  # One output is not used.
        return lambda *given: dense.linears(*given)[1:], x, layers
    return (dense.linears, x, layers) if draw.seed != 3 else (lambda w: dense.linears(x, w), layers)


def feed_forward(draw):
    rows, width, inner = draw.size(ROWS), draw.size(WIDTHS), draw.size(WIDTHS, 290)
    activation = ("gelu", "silu", "relu")[draw.seed % 3]
    mask = draw.mask(rows)
    biased = draw.seed != 3
    segments = draw.packed(1, rows)[0][0] if draw.seed % 4 != 1 else None
    real = 1 if segments is None else segments[:, None] > 0
    value, gate = (draw.layer(width, inner, biased) for _ in range(2))
    layers = value, None if activation == "relu" else gate, draw.layer(inner, width, biased)

    def function(x, layers):
        return real * dense.feed_forward(x, *layers, activation, mask, segments)

    return function, draw.array(rows, width, scale=2), layers


def gated_convolution(draw):
    width, size, rows = draw.size(WIDTHS), draw.size((1, 2, 3, 5)), draw.size((1, 2, 3))
    segments, before = draw.packed(rows, draw.size((1, 4, 9, 50)))[0], draw.rng.integers(size)

    def function(x, taps):
        return (segments > 0)[..., None] * dense.gated_convolution(x, taps, segments, int(before))

    x = draw.array(*segments.shape, width)
    return function, x, draw.layer(size * width, 2 * draw.size(WIDTHS))


def attend(draw):
    """Seed 0 is one causal example of 1,001 tokens."""
    rows, groups, sharing = (draw.size((1, 2, 3), 1) for _ in range(3))
    queries, channels = draw.size((1, 6, 40, 75), 1001), draw.size(WIDTHS, 16)
    kind = ("causal", "across", "visible")[draw.seed % 3]
    keys = queries if kind == "causal" else draw.size((1, 6, 40, 75))
    mask = draw.mask((rows, queries), keys)
    segments, positions = draw.packed(rows, queries, 4 if draw.seed else 1)
    if kind == "causal":
        scope = AttentionMask(segments, segments, positions, positions)
    elif kind == "across":
        scope = AttentionMask(segments, draw.packed(rows, keys)[0] if keys > 1 else segments[:, :1])
    else:
        scope, segments = AttentionMask(visible=draw.rng.random((rows, queries, keys)) < 0.4), 1
    used = ((segments > 0) & scope.matrix().any(-1))[..., None, None]
    bias = draw.array(1, groups * sharing, queries, keys) if draw.seed % 4 > 1 else None

    def function(query, key, value, bias):
        return used * attention(
            query, key, value, scope, channels**-0.5, None if bias is None else Bias.of(bias), mask
        )

    query = draw.array(rows, queries, groups * sharing, channels, scale=2)
    return function, query, *(draw.array(rows, keys, groups, channels) for _ in range(2)), bias


def norm(draw):
    width = draw.size(WIDTHS, 130)
    x, scale = 3 + draw.array(2, draw.size(ROWS), width), draw.array(width)
    if draw.seed % 2:
        return lambda *given: norms.rms_norm(*given, 1e-6), x, scale
    return lambda *given: norms.layer_norm(*given, 1e-5), x, scale, draw.array(width)


def drop(draw):
    shape = (draw.size(ROWS), draw.size(WIDTHS))
    mask = Draw(3 * (draw.seed // 2)).mask(shape[0])
    residual = draw.array(*shape) if draw.seed % 2 else None
    return lambda x, residual: dropout(x, mask, residual), draw.array(*shape), residual


def lstm(draw, packed=False):
    rows, steps, width = (
        draw.size((1, 3, 14, 101), 14),
        draw.size((1, 2, 9), 257),
        draw.size(WIDTHS, 20),
    )
    state = draw.array(rows, width), draw.array(rows, width)
    # By the seed: vectors, a table of few words, one of many, and inputs that are projected.
    words = (None, 3, 200, None)[draw.seed % 4]
    channels = 4 * width if draw.seed % 4 == 3 else draw.size(WIDTHS)
    to_gates = None if draw.seed % 4 == 3 else draw.layer(channels, 4 * width)
    ids = words and draw.rng.integers(words, size=(rows, steps))
    x = draw.array(words, channels) if words else draw.array(rows, steps, channels)
    starts = draw.array(rows, steps) > 0.5 if packed else None

    def function(kernel, bias, state, x, to_gates):
        return scans.lstm(kernel, bias, state, scans.Inputs(x, to_gates, ids), starts)

    return function, *draw.layer(width, 4 * width), state, x, to_gates


def packed_lstm(draw):
    return lstm(Draw(draw.seed + 4), packed=True)


def cross_entropy(draw):
    rows, words = draw.size(ROWS), draw.size(WIDTHS, 300)
    allowed = (draw.rng.random(words) < 0.7) | (np.arange(words) == 0) if draw.seed % 2 else None
    labels = draw.rng.choice(words if allowed is None else np.flatnonzero(allowed), (2, rows))
    smoothing = 0.1 if draw.seed % 4 > 1 else 0
    logits = draw.array(2 - draw.seed // 3 % 2, rows, words, scale=5)
    return lambda logits: losses.cross_entropy(logits, labels, smoothing, allowed), logits


def selective_scan(draw):
    rows, steps = draw.size((1, 3)), draw.size((1, 2, 9), 257)
    width, states = draw.size(WIDTHS, 20), draw.size((1, 5, 16))
    delta = np.abs(draw.array(rows, steps, width, scale=0.3))
    weights = (draw.array(rows, steps, states) for _ in range(2))
    columns = draw.array(rows, steps, width), delta, *weights
    rates = np.exp(draw.array(states, width))
    return scans.selective_scan, rates, draw.array(rows, states, width), columns


def with_gradients(case, seed):
    """A function that returns the case's values and gradients, and its arguments."""
    function, *inputs = case(Draw(seed))

    def both(inputs):
        values, backward = jax.vjp(function, *inputs)
        return values, backward(jax.tree.map(_cotangent, values))

    return both, inputs


def _cotangent(value):
    return np.cos(np.arange(value.size, dtype="f")).reshape(value.shape)


def optimiser_steps(case, seed):
    """Three steps of AdamW, of which one is clipped and one is not due."""
    draw = Draw(seed)
    shapes = [(draw.size(ROWS), draw.size(WIDTHS)), (draw.size(WIDTHS),), ()]
    settings = adamw.ClippedAdamW(lambda step: 0.1 / (1 + step), 0.2, 3.0, 0.9, 0.98)

    def steps(inputs):
        params, *gradients = inputs
        state, found = settings.definition().init(params), []
        for gradient, due in zip(gradients, (True, False, True), strict=True):
            found.append(norm := adamw.global_norm(gradient))
            if dispatch.is_native():
                params, state = settings.native_step(
                    params, state, gradient, norm, jnp.asarray(due)
                )
            elif due:
                updates, state = settings.definition().update(gradient, state, params)
                params = optax.apply_updates(params, updates)
        return params, state, found

    return steps, [[draw.array(*shape, scale=s) for shape in shapes] for s in (1, 10, 1, 0.01)]


OPERATIONS = {
    **{
        case.__name__: (with_gradients, case, 4)
        for case in (linears, norm, gated_convolution, lstm, cross_entropy)
    },
    **{case.__name__: (with_gradients, case, 3) for case in (drop, packed_lstm, selective_scan)},
    "feed_forward": (with_gradients, feed_forward, 6),
    "attention": (with_gradients, attend, 10),
    "adamw": (optimiser_steps, None, 2),
}
