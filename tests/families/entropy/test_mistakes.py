import math

import jax
import numpy as np
import pytest

from sgjax.families.entropy import mistakes, task
from sgjax.families.entropy.grammar import Language
from sgjax.families.entropy.settings import EntropySettings
from tests.families.entropy import oracle

VOCABULARY = Language().vocabulary


def decoded_by(translate, scaling, monkeypatch):
    """The findings of a run whose model is the function `translate`."""

    def decode(model, params, examples, most):
        texts = (translate(VOCABULARY.decode(source)) for source in examples.source.tolist())
        rows = [[*VOCABULARY.encode(text.split()), 2] for text in texts]
        return np.array([(row + [0] * most)[:most] for row in rows])

    monkeypatch.setattr(task, "decode", decode)
    monkeypatch.setattr(task.Seq2SeqTask, "inspect", lambda *_: {})
    run = task.EntropyTask(EntropySettings(scaling=scaling).resolved())
    return jax.device_get(run.inspect(None, None, None)["decoded"])


def with_another_verb(slot):
    def translate(command):
        clauses = oracle.executed_clauses(command)
        verb, *manner = clauses[slot].split()
        clauses[slot] = " ".join(["walk" if verb != "walk" else "run", *manner])
        return oracle.interpret(" and ".join(clauses))

    return translate


@pytest.mark.parametrize(
    ("scaling", "translate", "share"),
    [
        ("vertical", with_another_verb(0), 1),
        ("vertical", with_another_verb(1), 0),
        ("horizontal", with_another_verb(1), 1),
        ("horizontal", with_another_verb(0), 0),
        ("vertical", lambda command: with_another_verb(0)(command) + " JUMP", 0),
        ("vertical", oracle.interpret, math.nan),
    ],
)
def test_only_a_wrong_verb_in_the_barred_slot_counts(scaling, translate, share, monkeypatch):
    found, examples = mistakes.classify(decoded_by(translate, scaling, monkeypatch), Language())
    assert found == pytest.approx(share, nan_ok=True)
    assert len(examples) == (0 if math.isnan(share) else 5)
    assert all(row["expected"] == oracle.interpret(row["input"]) for row in examples)


def test_the_sample_repeats_no_command():
    assert {len(set(mistakes.sample(size))) for size in (7056, 3528, 18_816)} == {512}
