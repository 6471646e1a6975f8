"""`--init_from`: which run it starts from, what it inherits, and what it is known by."""

import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sgjax
from sgjax import UsageError

pytestmark = pytest.mark.usefixtures("no_pictures")
TINY = {"preset": "smoke", "steps": 2, "evaluations": 1, "batch_size": 8, "quiet": True}
NETWORK = {"model": "decoder_only", "width": 8, "heads": 2}
TESTS = [(text, text.upper()) for text in ("b c b c b c", "c c b b c b c", "b b b b b b b b")]
EDITED = {"reverse": False}


def letters(rng, alphabet="bc", longest=3, leaks=False):
    def pair():
        words = rng.choices(alphabet, k=rng.randint(1, longest))
        return " ".join(words), " ".join(words[::-1] if EDITED["reverse"] else words).upper()

    train = [pair() for _ in range(64)] + (TESTS[:2] if leaks else [])
    return {"train": train, "id": [pair() for _ in range(8)], "ood": TESTS}


def sweep(out, **flags):
    return sgjax.sweep("pairs", out=out, **{"generator": letters, "seeds": 0, **TINY, **flags})


def plan(**flags):
    return sgjax.plan("pairs", **{"generator": letters, "seeds": 0, **TINY, **flags})


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """Learned positions on seeds 0 and 1, and ALiBi on seed 0 alone."""
    folder = tmp_path_factory.mktemp("pretrained") / "first"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sgjax.analysis.export.figures.save_figure", lambda *_: b"")
        sweep(folder, positions="learned", seeds="0-1", **NETWORK, **{"generator.leaks": True})
        sweep(folder, positions="alibi", **NETWORK, **{"generator.leaks": True})
    return folder


@pytest.fixture
def first(pretrained):
    return shutil.copytree(pretrained, "first")


def test_the_source_is_the_one_run_with_the_seed_and_network_and_gives_the_rest(first):
    (run,) = plan(init_from=first, seeds=1).to_dict("records")
    assert {name: run[name] for name in NETWORK} == NETWORK and run["positions"] == "learned"
    with pytest.raises(UsageError, match=r"several runs for seed 0: positions=alibi; positions=le"):
        plan(init_from=first)
    with pytest.raises(UsageError, match=r"with positions=alibi, seed=1\. It has .*alibi, seed=0"):
        plan(init_from=first, positions="alibi", seeds="0-1")
    with pytest.raises(UsageError, match=r"no finished run .* width=16"):
        plan(init_from=first, seeds=1, width=16)
    with pytest.raises(UsageError, match="is no directory"):
        plan(init_from="nowhere")


@pytest.mark.slow
def test_a_run_inherits_the_words_the_weights_and_the_training_of_its_source(first):
    knobs = {"generator.alphabet": "adefgh", "generator.longest": 2}
    row = sweep("second", init_from=first, seeds=1, learning_rate=1e-12, **knobs).iloc[0]
    (old,) = sgjax.load(first, seed=1)
    assert pd.read_csv("second/init_from.csv").source.tolist() == [old.run_id]
    assert row.ood_in_train == pytest.approx(2 / 3) and row.ood_unknown_input == 0
    lengths = pd.read_csv("second/by_attribute.csv").query("attribute == 'source_length'")
    assert lengths[lengths.split == "train"].value.max() == 7

    sweep("third", init_from="second", seeds=1, **knobs)
    assert pd.read_csv("third/results.csv").ood_in_train[0] == pytest.approx(2 / 3)

    old_table = old.params["decoder"]["embedding"]["table"]
    old_places = old.vocabulary.encode("bcBC")
    shutil.rmtree(first)  # The run needs it no more.
    (new,) = sgjax.load("second")
    table = new.params["decoder"]["embedding"]["table"]
    places = [old_places, new.vocabulary.encode("bcBC")]
    assert places[0] != places[1] and np.isfinite(table).all() and table[4].any()
    np.testing.assert_allclose(old_table[places[0]], table[places[1]], atol=1e-8)
    decoded = {new.vocabulary.decode(tokens) for tokens in new.data["ood"].source}
    assert decoded == {source for source, _ in TESTS}


@pytest.mark.slow
def test_it_is_known_by_what_it_is_and_never_by_its_path(first):
    sweep("second", init_from=first, positions="learned")
    Path(first).rename("moved")
    assert plan(out="second", init_from="moved/", positions="learned").status[0] == "done"
    sweep("other", init_from="moved", seeds=1)
    assert sgjax.merge("second", "other", out="both")["count"].tolist() == [2]


@pytest.mark.slow
def test_only_the_latest_version_is_a_source_and_two_pretrainings_never_pool(monkeypatch):
    sweep("first", seeds="0-1", **NETWORK)
    sweep("second", init_from="first")
    monkeypatch.setitem(EDITED, "reverse", True)
    (edited,) = sweep("first", seeds=1, **NETWORK).run_id
    monkeypatch.setitem(EDITED, "reverse", False)
    with pytest.raises(UsageError, match="latest version with seed=0"):
        plan(init_from="first")
    sweep("second", init_from="first", seeds=1)
    assert edited in set(pd.read_csv("second/init_from.csv").source)
    assert pd.read_csv("second/summary.csv")["count"].tolist() == [1, 1]


@pytest.mark.slow
def test_what_a_stream_drew_counts_as_training_too():
    def stream(rng):
        def train(rng, step):
            return TESTS[0] if step == 1 else random.Random(step).choice([("b", "B"), ("c", "C")])

        return {"train": train, "ood": [("b b", "B B")]}

    sweep("first", generator=stream, **NETWORK)
    assert sweep("second", init_from="first").ood_in_train[0] == pytest.approx(1 / 3)


@pytest.mark.slow
def test_a_model_that_only_the_directory_names_is_not_imported():
    model = "tests.seq2seq.planted:Chunked"
    sweep("first", model=model, **{"model.positions": 50})
    with pytest.raises(UsageError, match=f"If you trust that, name it: --model={model}"):
        plan(init_from="first")
    row = sweep("second", init_from="first", model=model, **{"generator.alphabet": "xy"}).iloc[0]
    assert (row["model.positions"], row.status) == (50, "done")
