"""Every command in the README and the manual: a sweep as a dry run, and the rest in earnest."""

import argparse
import importlib
import json
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import sgjax
from sgjax.engine.trainer import Trainer
from sgjax.families import pairs
from sgjax.families.pairs.generator import Generator
from tests.families.complexity.test_endpoint import server  # noqa: F401
from tests.helpers import ROOT, write_pairs
from tests.planted import planted

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
GENERATORS = (ROOT / "docs/guide/generators.md").read_text()
ELSEWHERE = re.compile(r"gcloud |#SBATCH|gs://|--coordinator")  # These need another machine.
# `.ci/run` does these itself, or they are other people's programs.
NOT_OURS = re.compile(
    r"source |python3? -m (venv|pytest|uv venv)|transformers serve|pip install uv"
)
BETWEEN_RUNS = ("launch.status", "launch.remove")
METRICS = (
    "id_accuracy",
    "id_loss",
    "ood_accuracy",
    "ood_accuracy_test_selected",
    "ood_dev_accuracy",
)


def commands():
    for text in map(Path.read_text, PAGES):
        blocks = [b for b in re.findall(r"```sh\n(.*?)```", text, re.S) if not ELSEWHERE.search(b)]
        lines = [line for block in blocks for line in block.replace("\\\n", " ").splitlines()]
        for span in re.findall(r"`((?:python -m launch\.\w|… --)[^`]*)`", text):
            lines.append(span.replace("…", lines[-1].partition(" --")[0] if span[0] == "…" else ""))
        for part in (part for line in lines for part in line.split("&&")):
            words = shlex.split(part.replace(".venv/bin/", ""), comments=True)
            if words and not NOT_OURS.match(command := shlex.join(words)):
                yield command


COMMANDS = list(dict.fromkeys(commands()))


def made_up(settings):
    rise = getattr(settings, "entropy", 1) / 3 + settings.seed % 3 / 100
    return dict.fromkeys(METRICS, rise) | {"ood_examples": 1, "ood_unseen_word_examples": 0}


@pytest.fixture
def a_users_files(monkeypatch, no_pictures):
    rows = [(f"{a} and {b}", f"{a} {b}".upper()) for a in "abcdefg" for b in "abcdefg"]
    files = {"train.tsv": rows[:40], "test.tsv": rows[40:], "gen.tsv": rows[44:]}
    for name, part in {**files, "gen_dev.tsv": rows[40:44]}.items():
        write_pairs(name, part)
        Path(name).with_suffix(".txt").write_text("".join(f"IN: {a} OUT: {b}\n" for a, b in part))
    (points,) = re.findall(r"```csv\n(.*?)```", (ROOT / "docs/guide/sweeps.md").read_text(), re.S)
    Path("points.csv").write_text(points)
    for number in "123":
        for name in ("train", "test"):
            Path(f"mcd{number}").mkdir(exist_ok=True)
            write_pairs(f"mcd{number}/{name}.tsv", files[f"{name}.tsv"][int(number) :])
    Path("mine.py").write_text(re.findall(r"```python\n(def generate.*?)```", GENERATORS, re.S)[0])
    monkeypatch.syspath_prepend(Path.cwd())
    for name in ("experiments", "examples", "docs"):
        Path(name).symlink_to(ROOT / name)
    monkeypatch.syspath_prepend(ROOT)


def the_sweep_behind(directory):
    if directory == "runs/my-pairs":
        files = {"train": "train.tsv", "ood_dev": "gen_dev.tsv", "test": "gen.tsv"}
        swept = {"model": "transformer,lstm", "learning_rate": "1e-3,3e-3"}
        family = planted(made_up, pairs.FAMILY)
        sgjax.sweep(family, out=directory, **files, **swept)
    elif directory == "runs/own-model":
        flags = {"entropy": 2, "seeds": 0, "steps": 2, "evaluations": 1, "num_verbs": 4}
        flags |= {"width": 8, "layers": 1}
        sgjax.sweep(
            "entropy", out=directory, preset="smoke", model="examples.my_model:Translator", **flags
        )
    else:
        shutil.copytree(ROOT / "tests/fixtures/format_1", directory)


def test_the_commands_are_found():
    assert len(COMMANDS) > 45 and sum("--endpoint" in command for command in COMMANDS) == 2
    assert len(BLOCKS) >= 5


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs(command, a_users_files, monkeypatch, request, capsys):
    if command.startswith("pip install"):
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
            "optional-dependencies"
        ]
        named = re.findall(r"(?:sgjax|\.)\[(.*?)\]", command)
        assert {extra for each in named for extra in each.split(",")} <= extras.keys()
        return
    if "hf:" in command:
        pytest.importorskip("safetensors", reason="needs the hf extra")
    if "--endpoint" in command:
        address = request.getfixturevalue("server").flags["endpoint"]
        command = re.sub(r"--endpoint=\S+", f"--endpoint={address}", command)
    if "--flagfile=" in command:  # A dry run would draw each recorded stream whole.
        monkeypatch.setattr(Generator, "for_training", lambda self, *budget: self)
    command = command.replace("=FILE", "=train.tsv")
    python, first, *flags = shlex.split(command)
    assert python == "python"
    if first != "-m":
        monkeypatch.setattr(sys, "argv", [first, *flags, "--dry_run"])
        runpy.run_path(first, run_name="__main__")
    elif (module := flags.pop(0)).startswith("benchmarks."):
        check_benchmark(module, flags, monkeypatch)
        return
    elif "--clevr_scenes" in command:
        for flag, kind in (("--clevr_scenes", "scenes"), ("--clevr_questions", "questions")):
            Path(re.findall(rf"{flag}=(\S+)", command)[0]).write_text(json.dumps({kind: []}))
        importlib.import_module(module).main(flags)
    elif module in (
        "launch.report",
        "launch.predict",
        "launch.merge",
        "launch.audit",
        *BETWEEN_RUNS,
    ):
        for directory in (flag for flag in flags if flag.startswith("runs/")):
            the_sweep_behind(directory)
        importlib.import_module(module).main(flags)
    else:
        in_earnest = "--endpoint" in command and "--preset=smoke" in command
        try:
            importlib.import_module(module).main(flags if in_earnest else [*flags, "--dry_run"])
        except SystemExit:
            if "Hub did not give it" not in (error := capsys.readouterr().err):
                pytest.fail(error)
            pytest.skip("the Hugging Face Hub is out of reach")
    assert capsys.readouterr().out


def check_benchmark(module, flags, monkeypatch):
    """It gets as far as measuring, and the flags that it passes on make a sweep."""
    with_a_peer = ("speed", "accelerator", "addition", "generation", "tasks")
    if module.removeprefix("benchmarks.") in with_a_peer:
        pytest.importorskip("torch")
    parse = argparse.ArgumentParser.parse_known_args

    def stopping(*arguments):
        raise StopIteration(parse(*arguments))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_known_args", stopping)
    with pytest.raises(StopIteration) as stop:
        importlib.import_module(module).main(flags)
    options, rest = stop.value.value
    settings = dict(flag.removeprefix("--").split("=") for flag in rest)
    assert not settings or module in ("benchmarks.sweep", "benchmarks.offline")
    assert len(sgjax.plan(getattr(options, "family", "entropy"), **settings))


BLOCKS = [
    block
    for page in PAGES
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    if block.startswith(("import", "from")) and "wandb" not in block  # See test_watching.py.
    if "sgjax." in block and "runs/induction" not in block  # See test_public_parts.py, and below.
]


@pytest.mark.parametrize("block", BLOCKS, ids=range(len(BLOCKS)))
def test_a_python_example_runs_on_made_up_scores(block, monkeypatch, no_pictures, capsys):
    monkeypatch.setattr(Trainer, "__call__", lambda _, job: planted(made_up).execute(job))
    Path("example.py").write_text(block)
    if re.search(r"sgjax\.(load|plot|table)\(", block):
        shutil.copytree(ROOT / "tests/fixtures/format_1", "runs/entropy-quick")
    runpy.run_path("example.py", run_name="__main__")
    if "print(" in block:
        printed, promised = capsys.readouterr().out.strip(), re.search(r"print\(.*  # (.*)", block)
        assert printed == promised[1] if promised else printed
    elif "savefig" in block:
        assert Path("entropy.pdf").read_bytes().startswith(b"%PDF")
    else:
        (report,) = Path("runs").glob("*/report.html")
        assert set(pd.read_csv(report.with_name("results.csv")).status) == {"done"}


@pytest.mark.slow
def test_the_guide_to_induction_heads_runs_from_top_to_bottom(monkeypatch, no_pictures):
    page = (ROOT / "docs/guide/inside.md").read_text()
    first, *others = re.findall(r"```python\n(.*?)```", page, re.S)
    script = (ROOT / "examples/induction_heads.py").read_text()
    assert script.endswith(first) and len(script.splitlines()) < 40
    shorter = {'"steps": 3000': '"steps": 200', '"0-9"': '"0-1"', "50_000": "500"}
    program = "\n".join([first, *others])
    for long, short in shorter.items():
        assert long in program
        program = program.replace(long, short)
    Path("example.py").write_text(program)
    runpy.run_path("example.py", run_name="__main__")
    assert Path("induction_heads.png").exists()
