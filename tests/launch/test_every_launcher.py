"""What all launchers have in common."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from launch.__main__ import main as list_launchers
from tests.helpers import ROOT, launchers, write_pairs

MISTAKES = {
    "--seeds=": "is empty",
    "--seeds=5-2": "Write 2-5",
    "--seeds=0-4000000000": "more than 10,000",
    "--learning_rate=nan": "not finite",
    "--batch_size=0": "at least 1",
    "--preset=papre": "Did you mean paper",
    "--seeds=0-9999 --steps=1-9999 --width=1-8000": "at most 10,000",
    "--steps=1e400": "not finite",
    "--flagfile=.": "Name a file",
    "--lr=0.1": "not a flag",
}
UNDER_CAPS = """
import contextlib, importlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for name, arguments in json.load(sys.stdin):
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        try:
            importlib.import_module(f"launch.{name}").main(arguments)
        except SystemExit as error:
            print(json.dumps([error.code, errors.getvalue()]))
"""


def test_the_list_names_every_launcher(capsys):
    list_launchers()
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[2:] if line[2] != " "] == list(launchers())


@pytest.mark.slow
def test_a_reader_that_stops_early_gets_no_error():
    command = [sys.executable, "-m", "launch.entropy_sweep", "--dry_run"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_every_sweep_refuses_each_mistake_in_a_line_under_caps_on_memory_and_time():
    data = write_pairs("data.tsv", [(f"a{n}", f"b{n}") for n in range(30)]).resolve()
    needs = {"dataset_sweep": [f"--train={data}", f"--test={data}"]}
    sweeps = launchers().keys() - {"audit", "merge", "predict", "remove", "report", "status"}
    cases = [(name, mistake) for name in sorted(sweeps) for mistake in MISTAKES]
    out = f"--out={Path('out').resolve()}"
    commands = [(name, [*needs.get(name, []), out, *mistake.split()]) for name, mistake in cases]
    done = subprocess.run(
        [sys.executable, "-c", UNDER_CAPS],
        input=json.dumps(commands),
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(sweeps)) == (0, 6), done.stderr
    for (name, mistake), line in zip(cases, done.stdout.splitlines(), strict=True):
        status, message = json.loads(line)
        assert (status, message.count("\n")) == (2, 1), (name, mistake)
        assert MISTAKES[mistake] in message, name
    assert not Path("out").exists()
