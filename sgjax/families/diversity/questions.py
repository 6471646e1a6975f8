"""Draws questions about scenes: many candidates at once, of which a balanced share is kept."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sgjax.arrays import Array, take
from sgjax.families.diversity import programs
from sgjax.families.diversity.attributes import ANSWERS, KINDS, RELATIONS
from sgjax.families.diversity.forms import CONSTANT, FIRST_RELATION, SUBSETS, Form, Slot, squeezed
from sgjax.families.diversity.programs import SCENE, SceneIndex, as_set
from sgjax.families.diversity.scenes import Scene, pick

_IDLE_HOPS = 0.1  # The share of hops whose relation removes no matching object.
_AT_ONCE = 512  # Candidates.


class Questions(NamedTuple):
    """Each array is [question, ...]."""

    scene: jax.Array
    family: jax.Array  # Its place in TEMPLATES.
    text: jax.Array
    program: jax.Array  # Tokens in postfix order.
    answer: jax.Array
    real: jax.Array  # False for padding.


class Constraints(NamedTuple):
    """What a split's questions may say."""

    allowed: Array  # [kind]: those that a decoy may describe.
    mentioned: Array | None = None  # [2]: values that one slot must hold.


class Part(NamedTuple):
    """One split's share of a draw."""

    scenes: int
    questions: int
    candidates: int


def draw(
    key: jax.Array, forms: Form, scenes: Scene, rules: Constraints, parts: Sequence[Part]
) -> tuple[list[Questions], jax.Array]:
    """Draws each part's questions on its own scenes. Also returns the share of candidates that were
    valid and passed the balance."""
    for_candidates, for_balance, for_text = jax.random.split(key, 3)
    worlds = jax.vmap(lambda s: SceneIndex.of(s.values, s.present, s.related()))(scenes)
    checks_hops = bool((forms.needed >= 0).any())
    stacked = jax.tree.map(jnp.asarray, forms)
    first_scenes, _, firsts = np.cumsum([(0, 0, 0), *parts], 0).T
    scene = jnp.concatenate(
        [
            first + jnp.arange(p.candidates) % p.scenes
            for first, p in zip(first_scenes, parts, strict=False)
        ]
    )

    def candidate(number: jax.Array) -> tuple[jax.Array, ...]:
        for_template, for_rest = jax.random.split(jax.random.fold_in(for_candidates, number))
        template = pick(for_template, stacked.effort)
        world = take(worlds, scene[number])
        return template, *_fill(for_rest, take(stacked, template), world, rules, checks_hops)

    numbers = jnp.arange(-(-len(scene) // _AT_ONCE) * _AT_ONCE)
    template, fillers, answer, valid = jax.lax.map(candidate, numbers, batch_size=_AT_ONCE)
    turns = []
    chosen = []
    for first, part in zip(firsts, parts, strict=False):
        stretch = slice(first, first + part.candidates)
        key = jax.random.fold_in(for_balance, first)
        turns.append(
            balanced_turns(
                key, template[stretch], answer[stretch], valid[stretch], len(forms.family)
            )
        )
        chosen.append(first + jnp.argsort(turns[-1])[: part.questions])
    accepted = jnp.isfinite(jnp.concatenate(turns))
    columns = take((template, fillers, scene, answer, accepted), jnp.concatenate(chosen))
    every = spelled(for_text, forms, *columns)
    ends = itertools.pairwise(np.cumsum([0, *(part.questions for part in parts)]))
    return [take(every, slice(*span)) for span in ends], accepted.mean()


def spelled(
    key: jax.Array,
    forms: Form,
    template: jax.Array,
    fillers: jax.Array,
    scene: jax.Array,
    answer: jax.Array,
    real: jax.Array,
) -> Questions:
    def render(key: jax.Array, template: jax.Array, fillers: jax.Array) -> tuple[jax.Array, ...]:
        form = take(jax.tree.map(jnp.asarray, forms), template)
        return form.family, form.text(fillers, key), squeezed(form.tokens(fillers))

    keys = jax.random.split(key, len(template))
    family, text, program = jax.vmap(render)(keys, template, fillers)
    return Questions(scene, family, text, program, answer, real)


def balanced_turns(
    key: jax.Array, template: jax.Array, answer: jax.Array, valid: jax.Array, templates: int
) -> jax.Array:
    """Returns each candidate's priority, lowest first, or infinity if it is rejected.

    A template's commonest answer is thinned to its second commonest, and templates take turns.
    """
    counts = jnp.zeros((templates, len(ANSWERS))).at[template, answer].add(1.0 * valid)
    most = jnp.maximum(jnp.sort(counts)[:, -2], 1)
    priority = (
        jax.random.uniform(key, answer.shape)
        * jnp.maximum(counts / most[:, None], 1)[template, answer]
    )
    kept = jnp.minimum(counts, most[:, None]).sum(1)
    return jnp.where(valid & (priority < 1), priority * kept[template], jnp.inf)


def _fill(
    key: jax.Array, form: Form, world: SceneIndex, rules: Constraints, checks_hops: bool
) -> tuple[jax.Array, ...]:
    """Draws one candidate: its fillers, its answer, and whether it is valid."""
    for_relations, for_forced, for_slots = jax.random.split(key, 3)
    relations = jax.random.randint(for_relations, (CONSTANT - FIRST_RELATION,), 0, len(RELATIONS))
    fillers = jnp.zeros(CONSTANT + 1, jnp.int32).at[FIRST_RELATION:CONSTANT].set(relations)
    slot_numbers = jnp.arange(len(form.slots.subsets))
    valid = world.everything != 0
    forced = -1
    if rules.mentioned is not None:
        can_hold = jnp.any(form.slots.subsets & _mention(KINDS, rules.mentioned).any(0), 1)
        forced = pick(for_forced, can_hold)  # type: ignore[assignment]
        valid = valid & can_hold.any()

    def fill_slot(
        fillers: jax.Array, numbered: tuple[jax.Array, Slot]
    ) -> tuple[jax.Array, jax.Array]:
        number, slot = numbered
        entering = programs.run(form.tokens(fillers), form.inputs, world)[0][slot.entry]
        key = jax.random.fold_in(for_slots, number)
        values, found = _describe(key, slot, entering, world, rules, number == forced)
        found |= ~slot.subsets.any()
        return jax.lax.dynamic_update_slice_in_dim(fillers, values, 4 * number, 0), found

    fillers, found = jax.lax.scan(fill_slot, fillers, (slot_numbers, form.slots))
    tokens = form.tokens(fillers)
    results, defined = programs.run(tokens, form.inputs, world)
    first, second = form.differ
    valid &= found.all() & defined.all() & ((first == second) | (results[first] != results[second]))

    def matters(hop: Array) -> Array:
        other, defined = programs.run(tokens.at[hop].set(SCENE), form.inputs, world)
        return (hop < 0) | ~defined.all() | (other[-1] != results[-1])

    if checks_hops:
        valid &= jax.vmap(matters)(form.needed).all()
    return fillers.astype(jnp.int8), jnp.where(valid, results[-1] + form.answer_offset, 0), valid


def _mention(values: Array, pair: Array) -> jax.Array:
    """Returns [thing, subset]: whether that subset of its values includes both of the pair."""
    return ((values[..., None] == pair).any(-1)[:, None] & SUBSETS).sum(-1) == 2


def _describe(
    key: jax.Array,
    slot: Slot,
    entering: jax.Array,
    world: SceneIndex,
    rules: Constraints,
    forced: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Draws a slot's four fillers. Also returns whether any description suits it."""
    for_real, for_decoy, for_kind, for_subset = jax.random.split(key, 4)
    size = jax.lax.population_count
    objects = len(world.values)
    having = world.having[world.values]  # [object, type]
    matches = jnp.full((objects, len(SUBSETS)), world.everything)
    for attribute in range(4):
        matches &= jnp.where(SUBSETS[:, attribute], having[:, attribute, None], -1)
    selected = matches & entering
    suits = slot.subsets & ((world.everything & as_set(jnp.eye(objects, dtype=bool))) != 0)[:, None]
    suits &= ~slot.unique | (size(selected) == 1)
    kinds = rules.allowed
    subsets = slot.subsets
    if rules.mentioned is not None:
        mentions = _mention(KINDS, rules.mentioned)
        suits &= ~forced | _mention(world.values, rules.mentioned)
        kinds = kinds & (~forced | mentions.any(1))
        subsets = subsets & (~forced | mentions.any(0))
    weights = suits / jnp.maximum(size(matches), 1)  # Each description counts once.
    idle = slot.hop & (selected == matches)
    idle_total = (weights * idle).sum()
    other_total = (weights * ~idle).sum()
    thinning = _IDLE_HOPS / (1 - _IDLE_HOPS) * other_total / jnp.maximum(idle_total, 1e-6)
    weights *= jnp.where(idle, jnp.minimum(thinning, 1), 1)
    member, subset = jnp.divmod(pick(for_real, weights.ravel()), len(SUBSETS))
    decoy = jax.random.uniform(for_decoy) < slot.decoy_chance
    values = jnp.where(decoy, jnp.asarray(KINDS)[pick(for_kind, kinds)], world.values[member])
    named = jnp.asarray(SUBSETS)[jnp.where(decoy, pick(for_subset, subsets), subset)]
    return jnp.where(named, values + 1, 0), jnp.any(weights)
