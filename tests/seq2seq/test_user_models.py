import importlib
import sys
from pathlib import Path

import pytest

import sgjax
from sgjax.config.grid import expand
from sgjax.families import entropy
from sgjax.families.entropy.task import EntropyTask
from sgjax.seq2seq.leaks import find_leaks

MODEL = """
from __future__ import annotations
import flax.linen as nn
from .sizes import HIDDEN

class Net(nn.Module):
    vocabulary: int
    width: int = 24
    hidden: int = HIDDEN
    tied: bool = False
    scale: float | None = None
    shape: tuple = (1, 2)
    layers: tuple[int, ...] = (8, 8)
    gain: int | float = 0.5

    @nn.compact
    def __call__(self, source, target):
        return nn.Dense(self.vocabulary)(nn.Embed(self.vocabulary, self.hidden)(target))
"""


def task(model, **flags):
    (run,) = expand(entropy.FAMILY, "smoke", {"model": model, "entropy": 0, "seeds": 0, **flags})
    return EntropyTask(run.settings)


@pytest.mark.parametrize(
    ("name", "leak", "found"),
    [
        ("Padded", "none", []),
        ("Padded", "future", ["future"]),
        ("Padded", "length", ["future"]),
        ("Padded", "padding", ["padding"]),
        ("Padded", "neighbour", ["neighbour"]),
        ("Padded", "in_training", ["neighbour"]),
        ("Padded", "nan", ["nan"]),
        ("Packed", "none", []),
        ("Packed", "neighbour", ["neighbour"]),
    ],
)
def test_the_checker_finds_the_planted_leak_and_no_other(name, leak, found):
    own = task(f"tests.seq2seq.planted:{name}", **{"model.leak": leak})
    assert find_leaks(own.model, own.data_facts, *own.longest_sides) == found
    assert (len(own.training_packing.target.slot) < 32) == (name == "Packed")


@pytest.mark.slow
def test_the_example_model_passes():
    own = task("examples.my_model:Translator", layers=1)
    assert find_leaks(own.model, own.data_facts, *own.longest_sides) == []


@pytest.mark.parametrize(
    ("leak", "message"),
    [("future", "reads future"), ("state", "as batch norm does"), ("shape", "not logits")],
)
def test_a_faulty_model_stops_the_sweep_before_any_run(leak, message):
    flags = {"model": "tests.seq2seq.planted:Padded", "model.leak": ["none", leak]}
    with pytest.raises(sgjax.UsageError, match=message):
        sgjax.sweep("entropy", preset="smoke", out="out", **flags)
    assert not Path("out/records").exists()


def long_examples(rng):
    def pair(words):
        return " ".join(rng.choices("abcd", k=words)), " ".join(rng.choices("wxyz", k=4))

    return {"train": [pair(40) for _ in range(40)], "ood": [pair(70)]}


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"model.faulty_from": 44}, "on inputs of 40 words and outputs of 4, reads future"),
        ({"model.faulty_from": 73}, "on inputs of 70 words and outputs of 4, reads future"),
        ({"model.faulty_from": 99, "model.positions": 64}, "of 70 words .* not finite"),
    ],
)
def test_a_model_is_checked_at_the_lengths_of_its_training_and_of_its_tests(field, message):
    flags = {"model": "tests.seq2seq.planted:Chunked", "generator": long_examples, **field}
    with pytest.raises(sgjax.UsageError, match=message):
        sgjax.sweep("pairs", preset="smoke", seeds=0, out="out", **flags)


@pytest.fixture
def package(monkeypatch, tmp_path):
    """A user's package, under a name of its own."""
    monkeypatch.syspath_prepend(tmp_path)
    folder = tmp_path / f"own_{tmp_path.name}"
    folder.mkdir()
    for name, text in {"__init__": "", "net": MODEL, "sizes": "HIDDEN = 8"}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def plan(package, name="net:Net", **flags):
    return sgjax.plan(
        "entropy", **{"model": f"{package.name}.{name}", "entropy": 0, "seeds": 0, **flags}
    )


def test_fields_are_typed_swept_and_follow_the_flags_of_their_name(package):
    runs = plan(package, width="4,6", **{"model.tied": "true,0", "model.scale": "1e-1"})
    swept = sorted(runs[["model.width", "model.tied"]].to_numpy().tolist())
    assert swept == [[4, False], [4, True], [6, False], [6, True]]
    assert set(runs["model.scale"]) == {0.1} and runs.width.equals(runs["model.width"])
    assert plan(package)[["width", "model.gain"]].to_numpy().tolist() == [[24, 0.5]]
    assert "model.layers" not in runs
    with pytest.raises(sgjax.UsageError, match="--layers=1 would do nothing"):
        plan(package, layers="1,2")
    same = plan(package, **{"model.hidden": 8, "model.scale": "none"})
    assert same.run_id.equals(plan(package).run_id)


def test_a_named_model_follows_its_files_and_leaves_the_imported_one_alone(package):
    imported = importlib.import_module(f"{package.name}.net")  # As a notebook may have.
    before = plan(package).run_id[0]
    (package / "__init__.py").write_text("EDITED = True")
    assert plan(package).run_id[0] == before
    (package / "sizes.py").write_text("HIDDEN = 16")
    assert plan(package)["model.hidden"][0] == 16
    assert sys.modules[imported.__name__] is imported and imported.HIDDEN == 8


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("net:Nett", {}, "Did you mean Net"),
        ("nett:Net", {}, "no source file"),
        ("net/a.py:Net", {}, "is not package.module:Name"),
        ("sizes:HIDDEN", {}, "no class or function"),
        ("net:Net", {"model.hiden": 1}, "Did you mean --model.hidden"),
        ("net:Net", {"model.hidden": "x"}, "--model.hidden=x is not an integer"),
        ("net:Net", {"model.shape": 1}, "Set it in your code"),
        ("net:Net", {"model": "cnn", "model.hidden": 1}, "go with --model=package.module:Class"),
        ("broken:Net", {}, r"broken.py, line 2: ZeroDivisionError"),
    ],
)
def test_mistakes_are_refused(package, name, flags, message):
    (package / "broken.py").write_text("\n1 / 0")
    with pytest.raises(sgjax.UsageError, match=message):
        plan(package, name, **flags)


@pytest.mark.parametrize(
    "imports", ["from . import sizes", "sys.path.append(__file__[:-7]); import sizes"]
)
def test_an_edit_reaches_a_helper_however_it_is_imported(package, imports, monkeypatch):
    (package / "__init__.py").unlink()
    monkeypatch.delitem(sys.modules, "sizes", raising=False)
    source = MODEL.replace("from .sizes import HIDDEN", f"import sys; {imports}")
    (package / "net.py").write_text(source.replace("HIDDEN", "sizes.HIDDEN"))
    before = plan(package).iloc[0]
    (package / "sizes.py").write_text("HIDDEN = 9")
    after = plan(package).iloc[0]
    assert (before["model.hidden"], after["model.hidden"]) == (8, 9)
    assert before.run_id != after.run_id
