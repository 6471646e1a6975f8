"""The packet audit: intervene at each edge of the chain, and see what the answer becomes."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.config.runs import Row
from sgjax.families.masking import gates
from sgjax.families.masking.episodes import IDLE, STEPS, Episodes, running_values
from sgjax.families.masking.society import Transplant
from sgjax.families.masking.world import OPERATIONS, World

INTERVENTIONS = {
    "zeros": "zeros",
    "noise": "noise of equal norm",
    "random": "a random episode's packet",
    "same_value": "a donor with the same value",
    "other_value": "a donor with another value",
    "next_operation": "another next operation",
}


def intervene(
    key: jax.Array,
    world: World,
    episodes: Episodes,
    packets: jax.Array,
    correct: jax.Array,
    answer: Callable[[Episodes, Transplant], jax.Array],
) -> dict[str, jax.Array]:
    """Returns `right` and `counted` [edge, intervention, episode].

    `packets` is [episode, cell, vector, D]. Only correct episodes take part, as hosts or donors.
    """
    values = running_values(world, episodes)
    count = len(correct)
    others = correct & ~jnp.eye(count, dtype=bool)
    cases = []
    for edge in range(STEPS):
        for_donors, for_noise, for_change = jax.random.split(jax.random.fold_in(key, edge), 3)
        packet = packets[:, edge]
        same = values[:, edge, None] == values[:, edge]
        priority = jax.random.uniform(for_donors, (count, count))
        pools = (others, others & same, others & ~same)
        donors = [jnp.where(pool, priority, -1).argmax(1) for pool in pools]
        noise = jax.random.normal(for_noise, packet.shape)
        noise *= jnp.sqrt((packet**2).sum(-1, keepdims=True) / (noise**2).sum(-1, keepdims=True))
        change = (
            jax.random.randint(for_change, (count,), 1, OPERATIONS)
            * (np.arange(STEPS) == edge)[:, None]
        )
        changed = episodes._replace(operations=(episodes.operations + change.T) % OPERATIONS)
        remaining = jnp.where(np.arange(STEPS) < edge, IDLE, episodes.operations)
        onward = episodes._replace(value=values[donors[2], edge], operations=remaining)
        for played, given, scored, possible in (
            (episodes, 0 * packet, episodes, True),
            (episodes, noise, episodes, True),
            (episodes, packet[donors[0]], episodes, pools[0].any(1)),
            (episodes, packet[donors[1]], episodes, pools[1].any(1)),
            (episodes, packet[donors[2]], onward, pools[2].any(1)),
            (changed, packet, changed, True),
        ):
            transplant = Transplant(jnp.full(count, edge), given)
            cases.append(
                (played, transplant, running_values(world, scored)[:, -1], correct & possible)
            )
    played, transplant, wanted, counted = jax.tree.map(lambda *own: jnp.concatenate(own), *cases)
    shape = (STEPS, len(INTERVENTIONS), count)
    right = answer(played, transplant) == wanted
    return {"right": right.reshape(shape), "counted": counted.reshape(shape)}


def summary(found: Mapping[str, np.ndarray]) -> tuple[dict[str, float], dict[str, list[Row]]]:
    """Summarizes what `intervene` returned, with the `packets` and running `values`."""
    hits = (found["right"] & found["counted"]).sum(-1)
    counts = found["counted"].sum(-1)
    rows: list[Row] = []
    for edge, index in zip(*np.nonzero(counts), strict=True):
        name = list(INTERVENTIONS)[index]
        accuracy = float(hits[edge, index] / counts[edge, index])
        row = {"edge": int(edge), "intervention": name, "episodes": int(counts[edge, index])}
        rows.append(
            row | {"accuracy": round(accuracy, 6), "passed": gates.passes_audit(name, accuracy)}
        )
    metrics = {
        f"audit_{name}": float(hits[:, index].sum() / counts[:, index].sum())
        for index, name in enumerate(INTERVENTIONS)
        if counts[:, index].any()
    }
    return metrics, {
        "interventions": rows,
        "packets": _projected(found["packets"], found["values"]),
    }


def _projected(packets: np.ndarray, values: np.ndarray) -> list[Row]:
    """Projects each edge's packets on their first two principal components."""
    rows: list[Row] = []
    for edge in range(STEPS):
        flat = packets[:, edge].reshape(len(packets), -1).astype(float)
        left, scales, _ = np.linalg.svd(flat - flat.mean(0), full_matrices=False)
        for value, (x, y) in zip(values[:, edge], (left * scales)[:, :2].round(2), strict=True):
            rows.append({"edge": edge, "value": int(value), "x": float(x), "y": float(y)})
    return rows
