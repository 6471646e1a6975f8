"""What was released keeps working: the public names and flags, and a directory in format 1."""

import dataclasses
import importlib
import inspect
import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import sgjax
from sgjax import families
from sgjax.engine.settings import specs
from sgjax.families.masking.episodes import running_values
from sgjax.families.masking.world import world
from tests.helpers import ROOT, launchers, snapshot

PUBLIC = ("sgjax", "sgjax.extend", *(f"sgjax.families.{name}" for name in families.BUILT_IN))
FORMAT_1 = {"preset": "smoke", "entropy": 3, "out": "sweep"}  # As tests/fixtures/format_1 was made.


def surface(capsys):
    for module in map(importlib.import_module, PUBLIC):
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.isfunction(value):
                yield f"{module.__name__}.{name}"
                continue
            own = inspect.signature(value).parameters.values()
            bare = [parameter.replace(annotation=parameter.empty) for parameter in own]
            signature = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(bare)))
            yield f"{module.__name__}.{name}{signature}"
    for name, main in launchers().items():
        with pytest.raises(SystemExit, match="0"):
            main(["--help"])
        text = capsys.readouterr().out
        assert f"python -m launch.{name}" in text, "Its help has no example."
        yield f"launch.{name}: {' '.join(sorted(re.findall(r'(?m)^  (--[a-zA-Z_.]+)', text)))}"
    for name in families.BUILT_IN:  # Run ids leave defaults out, so these must never change.
        declared = sorted(specs(families.load(name).settings).items())
        yield f"{name} defaults: {' '.join(f'{key}={spec.default!r}' for key, spec in declared)}"


def test_the_public_surface_is_the_listed_one(capsys):
    """Add to the list freely. Nothing that a release had may leave it."""
    Path("found.txt").write_text(found := "\n".join(surface(capsys)) + "\n")
    assert found == (ROOT / "tests/fixtures/public.txt").read_text(), Path("found.txt").resolve()


def test_a_directory_in_format_1_opens_reports_and_grows():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "sweep")
    stored, records = pd.read_csv("sweep/results.csv"), snapshot("sweep/records")
    sgjax.report("sweep")
    pd.testing.assert_frame_equal(pd.read_csv("sweep/results.csv")[stored.columns], stored)
    error = pd.read_csv("sweep/errors.csv").iloc[0]
    assert sgjax.predict("sweep", error.input).output[0] == error.output
    (run,) = sgjax.load("sweep")
    source, target = run.data["id"]
    logits, layers = run.apply(source, target, intermediates=True)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, target.astype(int))
    assert losses[target > 0].mean() == pytest.approx(stored.id_loss[0], rel=1e-4)
    assert layers["encoder/layer_0"].shape == (*source.shape, 16)

    (index,) = Path("sweep").glob("checkpoints/state/*/wave.json")  # Seed 1, at step 20 of 40.
    (halfway,) = json.loads(index.read_text())["curves"][0]
    halfway["train_loss"] = 123.0  # A run that started again would not have this.
    index.write_text(json.dumps({**json.loads(index.read_text()), "curves": [[halfway]]}))
    grown = sgjax.sweep("entropy", seeds="0-2", **FORMAT_1)
    assert list(grown.status) == 3 * ["done"]
    assert grown.run_id[0] == stored.run_id[0]
    assert 123 in set(pd.read_csv("sweep/curves.csv").train_loss)
    assert records.items() <= snapshot("sweep/records").items()


EVERY_FAMILY = {  # As tests/fixtures/first_release was made.
    "pairs": {"train": "train.tsv", "test": "test.tsv", "width": 8},
    "rules": {},
    "diversity": {"pair": "cyan_cylinder", "model": "tensor_nmn", "width": 8},
    "complexity": {"width": 8},
    "masking": {"arm": "restricted", "pretrain_steps": 4},
}


def check_applies(name, run):
    """Its loaded weights give a score that the release stored."""
    if name == "pairs":
        target = run.data["id"].target
        logits, layers = run.apply(*run.data["id"], intermediates=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, target.astype(int))
        found, metric = losses[target > 0].mean(), "id_loss"
    elif name == "rules":
        rows = run.data.validation.astype(int)
        logits, layers = run.apply(rows[:, :-1], intermediates=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 1:])
        found, metric = losses.mean(), "test_loss"
    elif name == "complexity":
        ((tokens, known),) = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), run.data["id"])
        logits, layers = run.apply(tokens[:, :-1], intermediates=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:].astype(int))
        answer = (tokens[:, 1:] > 0) & (np.arange(1, tokens.shape[1]) >= known[:, None])
        found, metric = losses.mean(1, where=answer).mean(), "id_loss"
    else:
        bank = run.data["id"]
        logits, layers = run.apply(bank, intermediates=True)
        wanted = (
            bank.questions.answer if name == "diversity" else running_values(world(0), bank)[:, -1]
        )
        found, metric = (logits.argmax(-1) == wanted).mean(), "id_accuracy"
    assert layers and found == pytest.approx(run.metrics[metric], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_so_does_one_of_every_other_family(name, caplog, no_pictures):
    shutil.copytree(ROOT / "tests/fixtures/first_release", ".", dirs_exist_ok=True)
    stored, records = pd.read_csv(f"{name}/results.csv"), snapshot(f"{name}/records")
    sgjax.report(name)
    pd.testing.assert_frame_equal(pd.read_csv(f"{name}/results.csv")[stored.columns], stored)
    if name == "pairs":
        assert sgjax.predict(name, "a twice").output.tolist() == [" ".join("C" * 9)]
    check_applies(name, sgjax.load(name)[0])
    flags = {"preset": "smoke", "steps": 4, "evaluations": 2, **EVERY_FAMILY[name]}
    # For masking, these name the stored society a second time.
    more = {"seeds": 0, "data_seed": "0"} if name == "masking" else {"seeds": "0,1"}
    assert (sgjax.sweep(name, out=name, **flags, **more).status == "done").all()
    grown = pd.read_csv(f"{name}/results.csv")
    assert len(grown) == 2 * len(stored) and "Pretraining" not in caplog.text
    assert records.items() <= snapshot(f"{name}/records").items()
    if name == "masking":
        assert grown.stream_hash.tolist() == 2 * stored.stream_hash.tolist()


def test_weights_of_another_revision_predict_only_when_asked():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "sweep")
    later = dataclasses.replace(families.load("entropy"), revision=2)
    with pytest.raises(sgjax.UsageError, match="name revision=1"):
        sgjax.predict("sweep", "jump", family=later)
    assert len(sgjax.predict("sweep", "jump", family=later, revision=1)) == 1
