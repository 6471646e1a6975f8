import errno
import json
import shutil
import signal
from pathlib import Path
from unittest import mock

import filelock
import jax
import numpy as np
import pandas as pd
import pytest
from etils import epath

import sgjax
from sgjax import files
from sgjax.config.options import Options
from sgjax.config.runs import Result
from sgjax.engine import runtime
from sgjax.engine.wave import Wave
from sgjax.kernels import processor
from sgjax.store import checkpoints, orbax_io
from tests.helpers import snapshot
from tests.toy import TOY, toy_family


def squares(calls, **changes):
    """A family with no trainer: any function from runs to tables can be swept."""

    def execute(job):
        for run in job.pending:
            seed = run.settings.seed
            calls.append(seed)
            yield Result(run, {"error": seed**2}, {"digits": [{"digit": d} for d in str(seed)]})

    return toy_family(execute=execute, **changes)


def test_growing_runs_only_what_is_missing_and_changes_no_record():
    calls = []
    sgjax.sweep(squares(calls), out="out", seeds="0-2")
    before = snapshot("out/records")
    asked = sgjax.sweep(squares(calls), out="out", seeds="2,10")
    assert calls == [0, 1, 2, 10]
    assert list(asked.error) == [4, 100]
    assert list(pd.read_csv("out/results.csv").error) == [0, 1, 4, 100]
    assert list(pd.read_csv("out/digits.csv").digit) == [0, 1, 2, 1, 0]
    assert before.items() <= snapshot("out/records").items()
    assert list(sgjax.plan(squares(calls), out="out", seeds="2,3").status) == ["done", "to do"]


def test_runs_of_two_revisions_are_never_pooled():
    sgjax.sweep(squares([]), out="out", seeds="0-1")
    sgjax.sweep(squares([], revision=2), out="out", seeds="0-1")
    assert list(pd.read_csv("out/summary.csv").revision) == [1, 2]


def edit_manifest(**changes):
    path = Path("out/manifest.json")
    manifest = json.loads(path.read_text())
    for holder in (manifest, manifest["commands"][0]):
        holder.update(changes)
    path.write_text(json.dumps(manifest))


def test_growing_under_another_version_says_so(caplog):
    sgjax.sweep(squares([]), out="out", seeds=0)
    edit_manifest(versions={"jax": "0.0.1"})
    sgjax.sweep(squares([]), out="out", seeds=1)
    assert "jax 0.0.1 is now" in caplog.text
    assert "not all made with the same versions" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "Upgrade sgjax"),
        ({"family": "other"}, "sweep of the other family"),
        ({"created_by": "someone"}, "is no sweep"),
    ],
)
def test_a_foreign_directory_is_refused_untouched(changes, message):
    sgjax.sweep(squares([]), out="out")
    edit_manifest(**changes)
    before = snapshot("out")
    with pytest.raises(sgjax.UsageError, match=message):
        sgjax.sweep(squares([]), out="out", seeds=1)
    assert snapshot("out") == before


def test_a_second_writer_is_refused():
    sgjax.sweep(squares([]), out="out")
    with filelock.FileLock("out/.lock"), pytest.raises(sgjax.UsageError, match="Another process"):
        sgjax.sweep(squares([]), out="out", seeds=1)


def test_a_report_imports_no_family_named_by_the_files(monkeypatch):
    sgjax.sweep(squares([]), out="out")
    Path("planted.py").write_text("raise SystemExit('It was imported.')")
    monkeypatch.syspath_prepend(".")
    edit_manifest(family="planted")
    assert len(sgjax.report("out"))


LONG = {"seeds": "0-1", "steps": 160, "evaluations": 5, "checkpoint_every": 0, "parallel": 2}


@pytest.fixture(autouse=True)
def _one_wave_at_a_time(monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    monkeypatch.setattr(jax, "device_count", lambda: 1)


def crash_at(monkeypatch, step, out):
    advance = Wave.advance

    def crashing(wave):
        if wave.step >= step:
            raise SystemError("the crash")
        advance(wave)

    with monkeypatch.context() as patch, pytest.raises(SystemError, match="the crash"):
        patch.setattr(Wave, "advance", crashing)
        sgjax.sweep(TOY, out=out, **LONG)


def first_steps(monkeypatch):
    steps, advance = [], Wave.advance
    monkeypatch.setattr(Wave, "advance", lambda wave: (steps.append(wave.step), advance(wave)))
    return steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "resumed_at"), [(None, 96), ("arrays", 64), ("index", 64), ("everything", 0)]
)
def test_a_resume_takes_the_last_sound_checkpoint(monkeypatch, damage, resumed_at):
    sgjax.sweep(TOY, out="unbroken", **LONG)
    crash_at(monkeypatch, 96, "out")
    older, latest = sorted(Path("out/checkpoints/state").iterdir())
    if damage == "index":  # As a kill during the save leaves it.
        (latest / "wave.json").unlink()
    for wave in {"arrays": [latest], "everything": [older, latest]}.get(damage, []):
        for path in filter(Path.is_file, (wave / "arrays").rglob("d/*")):
            path.write_bytes(path.read_bytes()[:20])
    steps = first_steps(monkeypatch)
    sgjax.sweep(TOY, out="out", **LONG)
    assert steps[0] == resumed_at
    for name in ("results.csv", "curves.csv"):
        assert Path("out", name).read_text() == Path("unbroken", name).read_text()
    assert not list(Path("out/checkpoints/state").iterdir())


def test_a_passing_read_error_destroys_no_checkpoint(monkeypatch):
    crash_at(monkeypatch, 96, "out")
    with monkeypatch.context() as patch:
        patch.setattr(orbax_io, "load", lambda path: Path("unmounted").read_bytes())
        crash_at(monkeypatch, 0, "out")
    steps = first_steps(monkeypatch)
    sgjax.sweep(TOY, out="out", **LONG)
    assert steps[0] == 96


def test_a_moved_directory_resumes_for_some_of_a_waves_runs(monkeypatch):
    expected = sgjax.sweep(TOY, out="unbroken", **LONG)
    crash_at(monkeypatch, 96, "out")
    shutil.move("out", "moved")
    steps = first_steps(monkeypatch)
    for seed in (1, 0):
        result = sgjax.sweep(TOY, out="moved", **{**LONG, "seeds": seed})
        assert result.error[0] == pytest.approx(expected.error[seed], rel=1e-5)
    assert steps == [96, 128, 96, 128]


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on the size of files")
def test_a_disk_that_takes_no_more_gets_a_message_and_loses_no_run():
    import resource

    flags = {"out": "out", "features": 20_000, "steps": 8}
    sgjax.sweep(TOY, seeds=0, **flags)
    before, limits = snapshot("out/records"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"checkpoints/weights/\w+ could not be saved"):
            sgjax.sweep(TOY, seeds=1, **flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot("out/records") == before
    assert list(sgjax.sweep(TOY, seeds=1, **flags).status) == ["done"]


def test_a_bucket_path_keeps_its_slashes():
    assert files.is_bucket("gs://bucket/sweep")
    assert not files.is_bucket("runs/sweep")
    assert str(files.as_path("gs://bucket/sweep") / "a") == "gs://bucket/sweep/a"


def test_the_bucket_code_resumes_without_locks_or_renamed_files(monkeypatch, tmp_path):
    """Runs the code for buckets on a local directory."""
    monkeypatch.setattr(files, "is_bucket", lambda path: True)
    monkeypatch.setattr(filelock, "FileLock", None)
    monkeypatch.setattr(type(epath.Path()), "replace", None)
    crash_at(monkeypatch, 96, tmp_path / "out")
    steps = first_steps(monkeypatch)
    assert list(sgjax.sweep(TOY, out=tmp_path / "out", **LONG).status) == 2 * ["done"]
    assert steps[0] == 96
    assert (tmp_path / "out" / "report.html").exists()


def test_a_checkpoint_of_other_arrays_is_passed_over(monkeypatch, caplog):
    crash_at(monkeypatch, 32, "out")
    load = orbax_io.load
    monkeypatch.setattr(orbax_io, "load", lambda path: {"extra": np.zeros(2), **load(path)})
    steps = first_steps(monkeypatch)
    assert list(sgjax.sweep(TOY, out="out", **LONG).status) == 2 * ["done"]
    assert steps[0] == 0
    assert "holds other arrays" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("states", "saved_at"), [(0.9, []), (1.1, [96]), (2.1, [64, 128])])
def test_a_budget_bounds_the_states_written_and_spreads_them(monkeypatch, states, saved_at):
    written, save = {}, checkpoints.Checkpoints.save_state

    def counted(self, wave, arrays):
        written[wave.step] = sum(array.nbytes for array in arrays.values())
        save(self, wave, arrays)

    monkeypatch.setattr(checkpoints.Checkpoints, "save_state", counted)
    sgjax.sweep(TOY, out="free", **LONG)
    assert list(written) == [32, 64, 96, 128]
    budget = states * written[32] / 1e9
    written.clear()
    sgjax.sweep(TOY, out="bounded", checkpoint_budget=budget, **LONG)
    assert list(written) == saved_at


def test_only_colabs_drive_has_a_budget_unasked():
    assert Options().state_budget(Path("/content/drive/MyDrive/runs")) == 2e9
    assert Options().state_budget(Path("/content/runs")) == np.inf


def test_a_folders_placeholder_in_a_bucket_is_not_content(monkeypatch):
    Path("out").mkdir()
    listdir = type(epath.Path()._backend).listdir
    # fsspec lists the object "out/", and etils keeps its base name, which is empty.
    monkeypatch.setattr(type(epath.Path()._backend), "listdir", lambda *a: ["", *listdir(*a)])
    assert len(list(epath.Path("out").iterdir())) == 1
    assert list(sgjax.sweep(squares([]), out="out").status) == ["done"]


def test_a_disk_without_flock_gets_a_warning_and_no_marker_file(monkeypatch, caplog):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    held = []

    def execute(job):
        held.extend(path.name for path in Path("out").iterdir())
        yield Result(job.pending[0], {"error": 0})

    sgjax.sweep(toy_family(execute=execute), out="out")
    assert sorted(held) == [
        ".progress",
        "manifest.json",
    ]  # A kill now would leave nothing in the way.
    assert "cannot be locked" in caplog.text


def test_a_file_is_measured_for_a_user_without_a_name(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", {}.__getitem__)
    Path("file").write_bytes(b"12345")
    assert files.size(epath.Path("file")) == 5


@pytest.mark.parametrize(
    ("platform", "capability", "precision", "told"),
    [
        ("gpu", "9.0", "float32", True),
        ("tpu", "", "float32", True),
        ("gpu", "9.0", "tensorfloat32", False),
        ("gpu", "7.5", "float32", False),
        ("cpu", "", "float32", False),
    ],
)
def test_an_accelerator_in_its_slowest_precision_says_so(
    monkeypatch, caplog, platform, capability, precision, told
):
    device = mock.Mock(platform=platform, compute_capability=capability, device_kind="A card")
    device.memory_stats.return_value = None
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    sgjax.sweep(squares([]), precision=precision)
    assert caplog.text.count("slowest precision") == told


@pytest.mark.parametrize(
    ("instructions", "precision", "advice"),
    [
        ("sse4a avx512_bf16", "float32", "is faster with --precision=bfloat16"),
        ("sse4a avx512_bf16", "bfloat16", None),
        ("avx512_bf16 amx_bf16", "bfloat16", "only for wide layers"),
        ("avx2", "bfloat16", "no faster than float32"),
        ("avx2", "float32", None),
    ],
)
def test_a_cpu_says_which_precision_is_faster(monkeypatch, instructions, precision, advice):
    monkeypatch.setattr(processor, "_instructions", lambda: frozenset(instructions.split()))
    found = runtime.advice_on_precision([precision])
    assert advice in found if advice else found is None
