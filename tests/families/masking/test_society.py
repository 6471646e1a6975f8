import collections
import dataclasses
import functools
import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sgjax.data.examples import Tokens
from sgjax.families.masking import episodes, lessons, tiny_base
from sgjax.families.masking.episodes import Episodes
from sgjax.families.masking.sentences import HEADERS, TEMPLATES, WORDS, text
from sgjax.families.masking.settings import ARMS
from sgjax.families.masking.society import Rules, Society, Transplant
from sgjax.families.masking.world import world
from sgjax.prng import cheap_key

MODEL = tiny_base.network(types.SimpleNamespace(width=16, layers=2, heads=2))
EPISODE = Episodes(*(np.array([own]) for own in (5, [3, 12, 7], [0, 9, 70], [2, 3, 1])))


@functools.cache
def parts():
    """A random society whose adapter is not zero."""
    society = Society(MODEL, jax.jit(MODEL.initial)(jax.random.key(0)), text("tiny", 0), "", 0.5, 1)
    params = jax.jit(lambda key: society.initial(cheap_key(key), 2, True))(jax.random.key(1))
    rng = np.random.default_rng(0)
    return society, jax.tree.map(
        lambda x: x + 0.1 * rng.normal(size=x.shape), jax.device_get(params)
    )


@functools.partial(jax.jit, static_argnums=0)
def _packets(headers, society_base, params, *given):
    return Society(MODEL, society_base, text("tiny", 0), headers, 0.5, 1).packets(params, *given)


def packets(arm, played, cut=False, after=-1):
    """After cell `after`, the packet becomes a fixed one."""
    society, params = parts()
    count = len(played.value)
    rules = Rules.of(arm)._replace(cut=cut)
    transplant = Transplant(np.full(count, after), np.ones((count, 2, 16), "f"))
    return np.asarray(_packets(ARMS[arm], society.base, params, played, rules, transplant))


@jax.jit
def _plain_call(weights, inputs, visible):
    tokens = Tokens.one_per_row(jnp.ones((1, len(inputs)), int))
    given = {"inputs": inputs[None], "visible": visible[None]}
    return MODEL.apply({"params": weights}, tokens, method="states", **given)[0, -2:]


def plain_packets(arm):
    """The definition: each cell is one whole causal call, built here from the sentences."""
    society, params = parts()
    weights = jax.device_get(society.adapted(params))
    relay = params["relay"]
    said = ["the value is 5"] + [
        "pass it on"
        if op == 12
        else TEMPLATES[p].format(a=world(0).maps[op][0], b=world(0).maps[op][1])
        for op, p in zip(EPISODE.operations[0], EPISODE.phrasings[0], strict=True)
    ]
    slots = [0, *EPISODE.slots[0]] if "shuffled" in arm else [0, 1, 2, 3]

    def normalised(x):
        return x / np.sqrt(np.maximum((x * x).mean(-1, keepdims=True), 0.0025))

    found = [np.zeros((2, 16))]
    for cell in range(4):
        words = ["result", "?"]
        readable = [True, True]
        for owner in np.argsort(slots):
            own = said[owner].split()
            own = ["."] * len(own) if "neutral" in arm and owner != cell else own
            marker = HEADERS[1] if owner == cell else HEADERS[2]
            own = [marker if "_" in arm else HEADERS[0], *own]
            words += own + ["."] * (12 - len(own))
            hidden = owner > cell if arm == "centralized" else owner != cell and "restricted" in arm
            readable += [not hidden] * len(own) + [False] * (12 - len(own))
        message = normalised(found[-1])
        inputs = np.vstack(
            [weights["embedding"]["table"][WORDS.encode(words)], message @ relay["read"]]
        )
        visible = np.tri(len(inputs), dtype=bool) & [*readable, cell > 0, cell > 0]
        states = np.asarray(_plain_call(weights, inputs, visible))
        found.append(normalised(message + 0.5 * states @ relay["write"]))
    return np.stack(found[1:])


@pytest.mark.parametrize("arm", ARMS)
def test_the_cached_form_equals_the_plain_one(arm):
    np.testing.assert_allclose(packets(arm, EPISODE)[:, 0], plain_packets(arm), atol=2e-4)


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("cell", [1, 2, 3])
def test_only_a_global_or_centralized_cell_sees_foreign_slots(arm, cell):
    foreign = np.arange(1, 4) != cell
    other = EPISODE._replace(value=EPISODE.value + 1)
    if "neutral" not in arm:  # Its filler is as long as the sentence.
        other = other._replace(operations=np.where(foreign, 1, EPISODE.operations))
    before, after = (packets(arm, own, after=cell - 1)[cell] for own in (EPISODE, other))
    assert (before == after).all() == ("restricted" in arm or "neutral" in arm)


def test_a_cut_restricted_society_scores_exactly_one_in_17():
    society, params = parts()
    bank = episodes.banks(0, 17 * 6)["depth3"]
    wanted = episodes.running_values(world(0), bank)[:, -1]
    for arm in ("restricted", "global"):
        last = packets(arm, bank, cut=True)[-1]
        blocks = last.reshape(6, 17, -1)
        assert (blocks == blocks[:, :1]).all() == (arm == "restricted")
    last = packets("restricted", bank, cut=True)[-1]
    assert (society.logits(params, last).argmax(-1) == wanted).sum() == 6


def test_a_fresh_adapter_changes_nothing_and_no_parameter_is_the_bases():
    society = dataclasses.replace(parts()[0], base=jax.device_get(parts()[0].base))
    fresh = jax.jit(lambda key: society.initial(cheap_key(key), 2, False))(jax.random.key(1))
    jax.tree.map(np.testing.assert_array_equal, society.adapted(fresh), society.base)
    assert sum(leaf.size for leaf in jax.tree.leaves(fresh["adapter"])) == 2 * 4 * (2 * 16 * 2)


def test_the_base_learns_each_arms_job_equally_and_never_two_steps():
    """Each lesson is solved again from its words alone."""
    words = text("tiny", 0)
    setup = world(0)
    keys = list(jax.random.split(jax.random.key(0), 3))
    draw = jax.jit(lambda keys: lessons.for_every_arm(keys, setup, words, 1800, range(64)))
    steps = {t.format(a=a, b=b): (a, b) for t in TEMPLATES for a, b in setup.maps}
    views = collections.Counter()
    for ids, (first, value), (hears,), answers in zip(*jax.device_get(draw(keys)), strict=True):
        slots = [[WORDS.words[i] for i in slot if i >= 0] for slot in ids[2:].reshape(4, -1)]
        shown = [number for number, slot in enumerate(slots) if slot]
        marked = [number for number in shown if slots[number][0] == "mine:"]
        counts = not marked and len(shown) == 4 and first != value
        own = marked[0] if marked else shown[-1]
        if not marked and len(shown) == 4:  # The packet names the slot, unless it is the last.
            own = first * hears if counts or answers[0] != answers[1] else None
        if own is None:
            continue
        said = " ".join(slots[own][1:])
        a, b = steps.get(said, (1, 0))
        assert hears == (own > 0)
        assert answers[1] == ((a * value + b) % 17 if own else int(said.split()[-1]))
        filled = any(slot[1:2] == ["."] for slot in slots)
        views[bool(marked), len(shown) == 4, filled] += 1
    for view in ((True, False, False), (True, True, False), (True, True, True)):
        assert views[view] == pytest.approx(300, abs=50)


def test_lessons_of_the_marked_arms_show_the_marker_and_never_count_slots():
    words, setup = text("tiny", 0), world(0)
    keys = list(jax.random.split(jax.random.key(0), 3))
    draw = jax.jit(lambda keys: lessons.for_marked_arms(keys, setup, words, 400, range(64)))
    ids, packet, _, answers = jax.device_get(draw(keys))
    is_mine = ids[:, 2:].reshape(400, 4, -1)[..., 0] == WORDS.words.index("mine:")
    assert (is_mine.sum(1) == 1).all()
    assert is_mine.sum(0) == pytest.approx([100] * 4, abs=30)
    for vectors in (packet, answers):  # Elsewhere the first may hold a slot's number.
        np.testing.assert_array_equal(vectors[:, 0], vectors[:, 1])


def test_running_text_is_worked_examples_whose_markers_mean_nothing():
    words = text("tiny", 0)
    setup = world(0)
    draw = jax.jit(lambda key: lessons.running_text(key, setup, words, 400, range(64)))
    steps = {t.format(a=a, b=b): (a, b) for t in TEMPLATES[:64] for a, b in setup.maps}
    steps["pass it on"] = (1, 0)
    seen = collections.Counter()
    for ids in jax.device_get(draw(jax.random.key(0))):
        found = re.findall(r"(\S+) (.*?)the value is (\d+) (.*?)result \? (\d+)", WORDS.decode(ids))
        assert len(found) == 3
        for opener, before, value, after, answer in found:
            a, b = steps[(before + after).strip()]
            assert int(answer) == (a * int(value) + b) % 17
            seen[opener, bool(after)] += 1
    assert {opener for opener, _ in seen} == {*HEADERS, "."}
    assert list(seen.values()) == pytest.approx([150] * 8, abs=40)
