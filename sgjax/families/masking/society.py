"""Four cells that share a frozen decoder and one adapter, and pass two vectors along a chain.

Text never reads the packet, so it is encoded once and each cell runs two columns on its cache.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from sgjax.arrays import Array, PyTree
from sgjax.data.examples import Tokens
from sgjax.families.masking.episodes import IN_ORDER, Episodes
from sgjax.families.masking.sentences import Text
from sgjax.families.masking.world import MODULUS
from sgjax.models.base import CACHE
from sgjax.models.language.transformer import CausalTransformer
from sgjax.models.layers import contract

CELLS = 4
VECTORS = 2
PLAIN, MINE, OTHER = range(3)  # Places in HEADERS.
_SMALLEST_SQUARE = 0.0025
_ADAPTER_SCALE = 2  # LoRA's alpha over its rank.


class Rules(NamedTuple):
    """Booleans [episode], or one for all."""

    restricted: Array
    neutral: Array  # Foreign sentences become filler.
    shuffled: Array
    cut: Array = np.array(False)  # Every cell is treated like cell 0.
    centralized: Array = np.array(False)  # A cell reads the slots up to its own.

    @classmethod
    def of(cls, arm: str) -> "Rules":
        return cls(*(np.array(kind in arm.split("_")) for kind in cls._fields))

    def readable(self, slot_of: np.ndarray, own: jax.Array) -> jax.Array:
        """Masks [episode, column] for the owner of the slots [episode]. Rules are [episode, 1]."""
        foreign = (slot_of >= 0) & (slot_of != own[:, None])
        later = slot_of > own[:, None]
        return ~(foreign & self.restricted | later & self.centralized)


class Transplant(NamedTuple):
    after: jax.Array  # [episode]: the cell whose packet is replaced.
    packet: jax.Array  # [episode, vector, D]


class _Encoded(NamedTuple):
    cache: PyTree
    real: jax.Array  # [episode, column]
    slot_of: np.ndarray  # [column]
    end: int  # The position after the text.


def normalised(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.maximum((x * x).mean(-1, keepdims=True), _SMALLEST_SQUARE))


def slot_sentences(text: Text, episodes: Episodes, slots: Array) -> jax.Array:
    """Returns [episode, slot, column], with the steps' sentences in slots [episode, step]."""
    steps = jnp.asarray(text.steps)[episodes.operations, episodes.phrasings]
    steps = jnp.take_along_axis(steps, jnp.argsort(slots)[..., None], 1)
    return jnp.concatenate([jnp.asarray(text.starts)[episodes.value][:, None], steps], 1)


def marked(
    text: Text, sentences: jax.Array, own: jax.Array, neutral: Array
) -> tuple[jax.Array, jax.Array]:
    """Returns a marked arm's headers and sentences, for the cell that owns slots [episode]."""
    foreign = jnp.arange(CELLS) != own[:, None]
    blanked = (foreign & neutral)[..., None] & (sentences >= 0)
    return jnp.where(foreign, OTHER, MINE), jnp.where(blanked, text.filler, sentences)


def row(text: Text, headers: jax.Array, sentences: jax.Array) -> tuple[jax.Array, np.ndarray]:
    """Returns the ids [episode, column] of the question and slots, and each column's slot or -1."""
    slots = jnp.concatenate([jnp.asarray(text.headers)[headers], sentences], -1)
    question = jnp.broadcast_to(text.question, (len(slots), len(text.question)))
    slot_of = np.hstack([[-1] * len(text.question), np.arange(CELLS).repeat(slots.shape[-1])])
    return jnp.hstack([question, slots.reshape(len(slots), -1)]), slot_of


def _at(positions: Any, ids: jax.Array) -> Tokens:
    """Builds tokens at shared NumPy positions [column], which makes their rotations constants."""
    return Tokens.one_per_row(ids)._replace(positions=positions[None].astype(np.int32))


@dataclasses.dataclass(frozen=True)
class Society:
    """`headers` is "plain", or says which role markers a cell can read: its "own" or "all"."""

    model: CausalTransformer
    base: PyTree
    text: Text
    headers: str
    write_scale: float
    readout_scale: float
    unrolled: bool = False  # Its gradient then copies less, but takes longer to compile.

    def initial(self, key: jax.Array, rank: int, adapts_feed_forward: bool) -> dict[str, PyTree]:
        width = self.model.width
        parts = {"attention", "feed_forward"} if adapts_feed_forward else {"attention"}
        named = traverse_util.flatten_dict(self.base).items()
        kernels = {path: leaf for path, leaf in named if parts & {*path} and path[-1] == "kernel"}
        keys = iter(jax.random.split(key, len(kernels) + 4))

        def matrix(inputs: int, outputs: int, scale: jax.Array | float = 1) -> jax.Array:
            return jax.random.normal(next(keys), (inputs, outputs)) * scale / math.sqrt(inputs)

        adapter = {
            path[:-1]: {"down": matrix(len(kernel), rank), "up": jnp.zeros((rank, kernel.shape[1]))}
            for path, kernel in sorted(kernels.items())
        }
        relay = {
            "read": matrix(width, width, self._label_rows().std()),
            "write": matrix(width, width),
            "readout": matrix(VECTORS * width, width, 0.001),
            "auxiliary": matrix(VECTORS * width, MODULUS, 0.1),
        }
        return {"adapter": traverse_util.unflatten_dict(adapter), "relay": relay}

    def adapted(self, params: PyTree) -> PyTree:
        """Returns the base's parameters with the adapter added in."""
        low_rank = traverse_util.flatten_dict(params["adapter"])

        def add(path: tuple[object, ...], kernel: jax.Array) -> jax.Array:
            if path[-1] != "kernel" or (*path[:-1], "up") not in low_rank:
                return kernel
            down, up = (low_rank[*path[:-1], side] for side in ("down", "up"))
            return kernel + _ADAPTER_SCALE * contract("ir,ro->io", down, up)

        return traverse_util.path_aware_map(add, self.base)

    def packets(
        self, params: PyTree, episodes: Episodes, rules: Rules, transplant: Transplant | None = None
    ) -> jax.Array:
        """Returns [cell, episode, vector, D]: what each cell passes on."""
        count = len(episodes.value)
        relay = params["relay"]
        weights = self.adapted(params)
        rules = Rules(*(jnp.broadcast_to(flag, count)[:, None] for flag in rules))
        slots = jnp.where(rules.shuffled, episodes.slots, IN_ORDER)
        sentences = slot_sentences(self.text, episodes, slots)

        def encode(own: jax.Array | None) -> _Encoded:
            """Encodes for the cell that owns the slots [episode], or for all cells at once."""
            headers = jnp.full((count, CELLS), MINE if self.headers == "own" else PLAIN)
            shown = sentences
            if own is not None:
                headers, shown = marked(self.text, sentences, own, rules.neutral)
            return self._encode(weights, *row(self.text, headers, shown), rules.restricted)

        once = None if self.headers == "all" else encode(None)

        def cell(
            incoming: jax.Array, given: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            number, own = given
            no_packet = rules.cut | (number == 0)
            message = jnp.where(no_packet[..., None], 0, normalised(incoming))
            inputs = contract("rvi,io->rvo", message, relay["read"])
            states = self._read(weights, once or encode(own), own, rules, inputs, no_packet)
            written = contract("rvi,io->rvo", states, relay["write"])
            packet = normalised(message + self.write_scale * written)
            if transplant is not None:
                replaced = (transplant.after == number)[:, None, None]
                packet = jnp.where(replaced, transplant.packet, packet)
            return packet, packet

        cells = jnp.arange(CELLS), jnp.pad(slots, ((0, 0), (1, 0))).T
        zeros = jnp.zeros((count, VECTORS, self.model.width))
        return jax.lax.scan(cell, zeros, cells, unroll=self.unrolled)[1]

    def logits(self, params: PyTree, packet: jax.Array) -> jax.Array:
        """Returns logits [episode, value] of the last cell's packet, through the frozen head."""
        shift = contract("ri,io->ro", packet.reshape(len(packet), -1), params["relay"]["readout"])
        return self.readout_scale * contract("rd,vd->rv", shift, self._label_rows())

    def _label_rows(self) -> jax.Array:
        return self.base.get("head", self.base["embedding"])["table"][self.text.labels]

    def _encode(
        self, weights: PyTree, ids: jax.Array, slot_of: np.ndarray, restricted: Array
    ) -> _Encoded:
        """Encodes the text. Under the restriction each slot reads only the question and itself."""
        # Most of slot 0 is always padding. Those columns go, and the others keep their positions.
        filled = self.text.headers.shape[1] + (self.text.starts >= 0).sum(1).max()
        columns = np.flatnonzero((slot_of != 0) | ((slot_of == 0).cumsum() <= filled))
        end = len(slot_of)
        ids = ids[:, columns]
        slot_of = slot_of[columns]
        real = ids >= 0
        own = (slot_of[:, None] == slot_of) | (slot_of < 0)
        visible = real[:, None] & (columns[:, None] >= columns) & (own | ~restricted[..., None])
        visible = jnp.pad(visible, ((0, 0), (0, 0), (0, VECTORS)))
        tokens = _at(columns, jnp.maximum(ids, 0))
        return _Encoded(self._states(weights, {}, tokens, None, visible)[1], real, slot_of, end)

    def _read(
        self,
        weights: PyTree,
        encoded: _Encoded,
        own: jax.Array,
        rules: Rules,
        inputs: jax.Array,
        no_packet: Array,
    ) -> jax.Array:
        """Returns the final states [episode, vector, D] of the packet's columns."""
        text = encoded.real & rules.readable(encoded.slot_of, own)
        packet = np.tri(VECTORS, dtype=bool) & ~no_packet[..., None]
        visible = jnp.concatenate([text[:, None].repeat(VECTORS, 1), packet], -1)
        tokens = _at(encoded.end + np.arange(VECTORS), jnp.ones(inputs.shape[:2], jnp.int32))
        return self._states(weights, encoded.cache, tokens, inputs, visible)[0]

    def _states(
        self,
        weights: PyTree,
        cache: PyTree,
        tokens: Tokens,
        inputs: jax.Array | None,
        visible: jax.Array,
    ) -> tuple[jax.Array, PyTree]:
        given = (tokens, None, visible.shape[-1], None, inputs, visible)
        return self.model.apply(
            {"params": weights, **cache}, *given, method="states", mutable=[CACHE]
        )
