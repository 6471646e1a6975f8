import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import sgjax
from sgjax.analysis.lines import Line
from sgjax.families.masking import audit, episodes, findings, gates
from sgjax.families.masking.sentences import PHRASINGS, TEMPLATES
from sgjax.families.masking.world import world
from tests.helpers import ROOT, reference_file
from tests.toy import ToyTask, toy_family

ARMS = {"R": "restricted", "R-": "restricted", "G": "global", "G-": "global"}
ARMS |= {"R+": "restricted_marked", "G+": "global_marked", "N+": "neutral_marked"}


def published(study):
    table = pd.read_csv(reference_file("evidence-masking/published.csv")).query("study == @study")
    names = {"init_seed": "seed", "order_seed": "data_seed"}
    for depth in (2, 3):
        names |= {
            f"acc_d{depth}": f"accuracy_depth{depth}",
            f"cut_d{depth}": f"cut_accuracy_depth{depth}",
        }
    return table.rename(columns=names).assign(arm=table.arm.map(ARMS))


def test_the_authors_table_gives_the_authors_advantages_and_failed_gate():
    pairs = gates.twins(published("original"), "restricted", "global")
    metrics = ("accuracy_depth2", "accuracy_depth3", "map_novel_d3")
    medians = [gates.advantage(pairs, metric).median() for metric in metrics]
    assert medians == pytest.approx([0.7648, 0.6050, 0.5577], abs=1e-4)
    judged = gates.judge(pairs, gates.ORIGINAL)
    assert judged.value[0] == 9
    ((gate, value),) = judged[~judged.passed][["gate", "value"]].to_numpy()
    assert (gate, round(value, 4)) == ("Median accuracy at depth 3", 0.6988)


def test_the_follow_up_gets_the_authors_verdicts():
    contrasts = [gates.twins(published("followup"), *arms) for arms in list(gates.CONTRASTS)[:5]]
    verdicts = [gates.judge(pairs, gates.FOLLOW_UP).passed.all() for pairs in contrasts]
    assert verdicts == [True, True, False, False, False]


def test_a_verdict_says_if_the_losing_arm_did_not_fit():
    runs = pd.read_csv(ROOT / "experiments/masking/base_or_budget/results.csv")
    runs = runs[runs.arm.isin(["restricted", "global"])].assign(data_seed=runs.seed)

    def verdict(runs):
        lines = [Line("", runs)]
        (sentence,) = findings.sections(lines, lines)[0].findings
        return sentence

    assert "8 of the 10 global societies underfit" in verdict(runs)
    assert "underfit" not in verdict(runs.assign(train_accuracy=1.0))


def test_world_0_has_the_authors_split():
    own = world(0)
    sizes = [[len(part[depth]) for depth in (2, 3)] for part in (own.train, own.test, own.novel)]
    novel = [sum(own.map_of(p) not in own.trained_maps() for p in own.test[d]) for d in (2, 3)]
    assert (sizes, novel) == ([[89, 348], [12, 60], [20, 239]], [3, 13])


@pytest.mark.parametrize("number", [0, 1, 2])
def test_training_never_shows_a_test_program_or_phrasing(number):
    own = world(number)
    banks = episodes.banks(number)
    draw = jax.jit(lambda key: episodes.draw(key, own, 4000, PHRASINGS["train"]))
    stream = jax.device_get(draw(jax.random.key(number)))
    shown = {tuple(op for op in row if op < 12) for row in stream.operations.tolist()}
    shown |= {part for program in shown for part in (program[1:], program[:-1])}
    depths = np.bincount((stream.operations < 12).sum(1)) / 4000
    assert depths == pytest.approx([0.1, 0.25, 0.325, 0.325], abs=0.03)
    for name in ("depth2", "depth3", "novel_bank_depth2", "novel_bank_depth3"):
        bank = banks[name]
        assert not shown & {tuple(op for op in row if op < 12) for row in bank.operations.tolist()}
        assert not {*bank.phrasings.ravel()} & {*stream.phrasings.ravel(), *PHRASINGS["pretrain"]}
    assert [len(banks[name].value) for name in ("depth2", "depth3")] == [12 * 68, 60 * 68]
    answers = np.asarray(episodes.running_values(own, stream))[:, -1]
    for value, program, answer in zip(stream.value, stream.operations, answers, strict=True):
        for a, b in (own.maps[op] for op in program if op < 12):
            value = (a * value + b) % 17
        assert value == answer


def test_eight_of_72_templates_cover_every_word():
    assert len(set(TEMPLATES)) == 72
    assert {*" ".join(TEMPLATES[:8]).split()} == {*" ".join(TEMPLATES).split()}


def test_the_seal_covers_the_world_the_banks_and_the_gates(monkeypatch):
    seals = {episodes.seal(0, None), episodes.seal(1, None), episodes.seal(0, 17)}
    monkeypatch.setattr(gates, "SEALED", ())
    assert len({*seals, episodes.seal.__wrapped__(0, None)}) == 4


@pytest.mark.parametrize("relays", [True, False])
def test_the_audit_tells_a_relay_of_values_from_a_society_that_ignores_packets(relays):
    own = world(0)
    bank = jax.tree.map(jnp.asarray, episodes.banks(0)["audit"])

    def answer(played, transplant):
        if relays:
            remaining = jnp.where(np.arange(3) < transplant.after[:, None], 12, played.operations)
            played = played._replace(value=transplant.packet[:, 0].argmax(-1), operations=remaining)
        return episodes.running_values(own, played)[:, -1]

    @jax.jit
    def play(bank):
        values = episodes.running_values(own, bank)
        packets = jax.nn.one_hot(values, 17)[:, :, None]
        found = audit.intervene(jax.random.key(0), own, bank, packets, values[:, 0] > 0, answer)
        return {**found, "packets": packets, "values": values}

    metrics, tables = audit.summary(jax.device_get(play(bank)))
    assert metrics["audit_same_value"] == metrics["audit_next_operation"] == 1
    assert metrics["audit_other_value"] == relays
    assert [metrics[f"audit_{name}"] < 0.12 for name in ("zeros", "noise", "random")] == [
        relays
    ] * 3
    assert len(tables["interventions"]) == 3 * 6


def test_numpy_still_draws_the_banks_of_stored_runs():
    assert episodes.seal(0, None) == "s56d20fb7eabb9b0"


def test_the_stream_hash_is_of_the_batches_that_training_took():
    """The engine's part: a twin that skips ahead at one step must not pass as a twin."""

    class Task(ToyTask):
        def loss(self, params, data, step, key):
            skips = (self.settings.noise > 1) & (step == 5)
            return super().loss(params, data, step, key), jnp.arange(3) + step + skips

    hashes = sgjax.sweep(toy_family(Task), noise=[0, 0.5, 2], steps=11).stream_hash
    assert hashes[0] == hashes[1] != hashes[2]
