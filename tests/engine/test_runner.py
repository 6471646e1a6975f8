"""What a worker waits for, and what it does when a wave fails."""

import signal
import threading

import jax
import numpy as np
import pytest
from etils import epath

import sgjax
from sgjax.engine import progress, runtime
from sgjax.engine.compile import Program
from sgjax.engine.plan import Machine
from sgjax.engine.wave import Wave
from sgjax.store.checkpoints import Checkpoints
from tests.toy import TOY, ToyTask, toy_family

ON_A_CPU = pytest.mark.skipif(
    "jax.default_backend() != 'cpu'", reason="needs a worker for each core"
)


@ON_A_CPU
def test_cores_train_at_once_and_share_one_compilation(monkeypatch, compiled):
    meeting, advance = threading.Barrier(2), Wave.advance
    monkeypatch.setattr(Wave, "advance", lambda wave: (advance(wave), meeting.wait(60)))
    assert len(sgjax.sweep(TOY, seeds="0-3")) == 4 and compiled.count("train") == 1


def test_the_next_cohort_is_traced_while_this_one_trains(monkeypatch):
    traced, advance = threading.Event(), Wave.advance

    class Watched(ToyTask):
        def loss(self, *arguments):
            if self.settings.features == 3:
                traced.set()
            return super().loss(*arguments)

    def held_up(wave):
        assert traced.wait(60)
        advance(wave)

    monkeypatch.setattr(Wave, "advance", held_up)
    assert list(sgjax.sweep(toy_family(Watched), features=[2, 3], layout="mesh").status) == 2 * [
        "done"
    ]


def test_training_goes_on_while_a_checkpoint_is_written(monkeypatch):
    concluded, saved = threading.Event(), []
    summarize, save = Wave.summarize, Checkpoints.save_state

    def slow(checkpoints, wave, arrays):
        assert concluded.wait(60)
        saved.append((wave.step, int(arrays["steps_taken"][0])))
        save(checkpoints, wave, arrays)

    monkeypatch.setattr(Wave, "summarize", lambda wave: (summarize(wave), concluded.set())[0])
    monkeypatch.setattr(Checkpoints, "save_state", slow)
    sgjax.sweep(TOY, steps=320, evaluations=1, checkpoint_every=1e-9)
    assert saved == [(32, 32)]  # It holds the state of its own step, and the others were skipped.


def test_the_host_stays_ahead_of_what_it_has_read_from_the_device(monkeypatch):
    leads, advance = [], Wave.advance

    def watched(wave):
        advance(wave)
        leads.append(wave.step - wave.step_done)

    monkeypatch.setattr(Wave, "advance", watched)
    sgjax.sweep(TOY, steps=192, evaluations=3)
    assert leads == [32, 64, 64, 64, 64, 64]


def test_the_progress_bar_says_when_it_compiles(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOG_LINES", 0)
    sgjax.sweep(TOY)
    first, *_, last = capsys.readouterr().err.strip("\r\n").split("\r")
    assert first.startswith("0/1 runs, compiling")
    assert last.startswith("1/1 runs |")


@ON_A_CPU
def test_when_one_worker_fails_the_others_save_and_its_error_is_raised(monkeypatch):
    training, advance = threading.Event(), Wave.advance

    def failing(wave):
        if wave.runs[0].settings.seed:
            assert training.wait(60)
            raise LookupError("the fault")
        advance(wave)
        training.set()

    monkeypatch.setattr(Wave, "advance", failing)
    with pytest.raises(LookupError, match="the fault"):
        sgjax.sweep(TOY, out="out", seeds="0-1", steps=10**9)
    assert list(epath.Path("out").glob("checkpoints/state/*/wave.json"))


def limit_width(monkeypatch, widest, text="RESOURCE_EXHAUSTED: Out of memory allocating 1 byte"):
    widths, advance = [], Wave.advance

    def limited(wave):
        widths.append(wave.program.layout.width)
        if widths[-1] > widest and wave.step:
            raise (ValueError if len(widths) % 4 else jax.errors.JaxRuntimeError)(text)
        advance(wave)

    monkeypatch.setattr(Wave, "advance", limited)
    return widths


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["auto", "mesh"])
def test_a_wave_that_does_not_fit_is_halved_and_resumes(monkeypatch, layout):
    expected = sgjax.sweep(TOY, out="a", seeds="0-15")
    widths = limit_width(monkeypatch, 2)
    results = sgjax.sweep(TOY, out="b", seeds="0-15", parallel=8, layout=layout, checkpoint_every=0)
    assert list(dict.fromkeys(widths)) == [8, 4, 2]
    np.testing.assert_allclose(results.error, expected.error, rtol=1e-4)


def test_a_run_that_does_not_fit_alone_is_refused_in_xlas_words(monkeypatch):
    limit_width(monkeypatch, 0)
    with pytest.raises(sgjax.UsageError, match=r"allocating 1 byte\). Lower --batch_size"):
        sgjax.sweep(TOY)


@pytest.mark.parametrize(
    "text", ["Shared memory size limit exceeded", "Ran out of memory in memory space vmem"]
)
def test_a_kernels_limit_halves_nothing(monkeypatch, text):
    widths = limit_width(monkeypatch, 0, f"RESOURCE_EXHAUSTED: {text}")
    with pytest.raises(ValueError, match=f"^RESOURCE_EXHAUSTED: {text}"):
        sgjax.sweep(TOY, seeds="0-3", layout="mesh", parallel=2)
    assert set(widths) == {2}


def test_a_wave_whose_last_pass_would_not_fit_is_halved_before_it_trains(monkeypatch):
    class Hungry(ToyTask):
        def inspect(self, params, data, details):
            return jax.numpy.sort(data[:, None] * jax.numpy.arange(4096.0)).sum()  # 1 MiB a run.

    peaks, peak = [], Program.peak_bytes
    monkeypatch.setattr(Program, "peak_bytes", lambda p: (peaks.append(peak(p)), peaks[-1])[1])
    monkeypatch.setattr(runtime, "machine", lambda: Machine("gpu", 1, 2, memory=3.5 * 2**20))
    widths = limit_width(monkeypatch, 64)
    assert len(sgjax.sweep(toy_family(Hungry), seeds="0-3")) == 4
    assert peaks[0] > 4 * 2**20 and max(widths) < 4


def test_a_signal_during_the_last_save_is_not_lost(monkeypatch):
    save = Checkpoints.save_weights

    def signalled(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return save(*arguments)

    monkeypatch.setattr(Checkpoints, "save_weights", signalled)
    with pytest.raises(KeyboardInterrupt):
        sgjax.sweep(TOY, out="out")
    assert list(sgjax.plan(TOY, out="out").status) == ["done"]
