import json
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from launch import entropy_sweep
from tests.helpers import write_pairs

POINTS = [{"model": "cnn", "entropy": 0.5}, {"entropy": 2, "width": 16, "seeds": "3-4"}]
EXPECTED = [*(("cnn", 0.5, 64, s) for s in range(5)), *(("transformer", 2, 16, s) for s in (3, 4))]


def planned(points, **flags):
    plan = sgjax.plan("entropy", points=points, **flags)
    return list(plan[["model", "entropy", "width", "seed"]].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "model,entropy,width,seeds\ncnn,0.5,,\n,2,16,3-4\n"),
        (
            "a.csv",
            '\ufeffmodel, entropy ,width,seed,\r\n\r\ncnn,0.5\r\n,2.0,16.0,"3,4",\r\n,,,,\r\n',
        ),
        ("a.csv", "model;entropy;width;seeds\ncnn;0.5;;\n;2;16;3,4\n"),
        ("a.csv", "model;entropy;width;seeds\ncnn;0,5;;\n;2,0;16,0;3,4\n"),
        ("a.tsv", "Model\tENTROPY\twidth\tSeeds\ncnn\t0.5\t\t\n\t2\t16\t3-4\n"),
        ("a.json", json.dumps(POINTS)),
    ],
)
def test_a_file_gives_the_same_runs_however_it_was_saved(name, text):
    Path(name).write_bytes(text.encode())
    assert planned(name) == EXPECTED


def test_points_come_from_python_and_flags_multiply_them(capsys):
    assert planned(POINTS) == planned(pd.DataFrame(POINTS)) == EXPECTED
    assert len(planned(POINTS, dropout=[0, 0.2])) == 14
    pd.DataFrame(POINTS).to_csv("points.csv", index=False)
    entropy_sweep.main(["--points=points.csv", "--dry_run"])
    assert "Runs: 7 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("entropy;steps\n0,5;2.000\n", "steps=2.000 may be thousands"),
        ('entropy,steps\n0.5,"2,500"\n', "steps=2,500, whose comma may mark"),
        ("entropy;width\n0,5;16,32\n", "width=16,32, whose comma may mark"),
        ("width\n8-9\n", "several values of width"),
        ("entropy\n0,5\n", "Line 2 .* under no name"),
        ("My points\nentropy,width\n1,8\n", "no title above it"),
        ("seed,seeds\n1,2\n", "seeds under two names"),
        ("entropi\n1\n", "Did you mean entropy"),
        ("entropy,entropy\n1,2\n", "two columns named entropy"),
        ("entropy\n", "no list of points"),
        ("dropout\n0\n", "both a flag and in --points"),
        ("entropy\n\udcff\n", "Save it as CSV in UTF-8"),
        ("entropy\n" + "1\n" * 10_001, "at most 10,000"),
    ],
    ids=lambda value: value[:12].encode("ascii", "ignore").decode(),
)
def test_mistakes_are_refused(text, message):
    Path("a.csv").write_text(text, errors="surrogateescape")
    with pytest.raises(sgjax.UsageError, match=message):
        planned("a.csv", dropout=0.2)


def test_a_comma_in_the_name_of_a_file_does_not_split_it():
    for name in ("a,b.tsv", "c.tsv", "test, long.tsv"):
        write_pairs(name, [(f"{n} {name[0]}", f"{n % 3}") for n in [*range(6)] * 5])
    flags = {"train": "a,b.tsv,c.tsv", "test": "test, long.tsv,c.tsv", "dev": "c.tsv"}
    plan = sgjax.plan("pairs", preset="smoke", seeds=0, **flags)
    assert plan.train.tolist() == ["a,b.tsv", "c.tsv"]
