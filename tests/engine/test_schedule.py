"""Which device gets what, and what it does not have to wait for."""

import signal
import threading

import hypothesis
import hypothesis.strategies as st
import jax
import pytest
from etils import epath

import sgjax
from sgjax.engine import progress, runtime
from sgjax.engine.layout import Layout, Machine
from sgjax.engine.schedule import Schedule
from sgjax.engine.wave import Wave
from sgjax.store.checkpoints import Checkpoints
from tests.toy import TOY, ToyTask, toy_family


def schedule_of(sizes, devices, width=1):
    cohorts = [[f"{number}.{run}" for run in range(size)] for number, size in enumerate(sizes)]
    checkpoints = Checkpoints(epath.Path("nowhere"))
    return cohorts, Schedule(cohorts, devices, checkpoints, lambda _: Layout("gpu", width, True))


@hypothesis.given(
    st.lists(st.integers(1, 6), min_size=1, max_size=10),
    st.lists(st.integers(1, 4), min_size=1, max_size=3),
    st.integers(1, 3),
    st.randoms(),
)
def test_every_run_trains_once_and_no_device_idles_while_one_waits(sizes, devices, width, rng):
    cohorts, schedule = schedule_of(sizes, devices, width)
    waiting = {run for cohort in cohorts for run in cohort}
    while True:
        for order in schedule.assign():
            assert set(order["run_ids"]) <= waiting & set(cohorts[order["cohort"]])
            assert 1 <= len(order["run_ids"]) <= width
            waiting -= set(order["run_ids"])
        list(schedule.look_ahead())
        assert not waiting or len(schedule.orders) == sum(devices)
        if not schedule.orders:
            break
        host, device = rng.choice(sorted(schedule.orders))
        schedule.end(host, {"device": device, "kind": "finished"})


def test_devices_start_different_cohorts_and_then_take_the_one_they_compiled_ahead():
    _, schedule = schedule_of([1, 1, 1, 1], [1, 1])
    assert [order["cohort"] for order in schedule.assign()] == [0, 1]
    assert [(notice["host"], notice["cohort"]) for notice in schedule.look_ahead()] == [
        (0, 2),
        (1, 3),
    ]
    schedule.end(1, {"device": 0, "kind": "finished"})
    assert [(order["host"], order["cohort"]) for order in schedule.assign()] == [(1, 3)]


def test_the_next_cohort_is_traced_while_this_one_trains(monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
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
    assert list(sgjax.sweep(toy_family(Watched), features=[2, 3]).status) == 2 * ["done"]


def test_training_goes_on_while_a_checkpoint_is_written(monkeypatch):
    concluded, saved = threading.Event(), []
    conclude, save = Wave.conclude, Checkpoints.save_state

    def slow(checkpoints, wave, arrays):
        assert concluded.wait(60)
        saved.append((wave.step, int(arrays["steps_taken"][0])))
        save(checkpoints, wave, arrays)

    monkeypatch.setattr(Wave, "conclude", lambda wave: (conclude(wave), concluded.set())[0])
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


def test_when_one_device_fails_the_others_save_and_its_error_is_raised(monkeypatch):
    if jax.local_device_count() < 2:
        pytest.skip("needs two devices")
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


def test_an_accelerator_sizes_its_waves(monkeypatch):
    """Runs the accelerators' planning on a CPU."""
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    monkeypatch.setattr(runtime, "machine", lambda: Machine("gpu", 1, 2))
    widths, conclude = [], Wave.conclude
    monkeypatch.setattr(Wave, "conclude", lambda w: (widths.append(len(w.runs)), conclude(w))[1])

    sgjax.sweep(TOY, out="out", seeds="0-2", features=[2, 3])
    assert widths == [3, 3]


def test_a_signal_during_the_last_save_is_not_lost(monkeypatch):
    save = Checkpoints.save_weights

    def signalled(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return save(*arguments)

    monkeypatch.setattr(Checkpoints, "save_weights", signalled)
    with pytest.raises(KeyboardInterrupt):
        sgjax.sweep(TOY, out="out")
    assert list(sgjax.plan(TOY, out="out").status) == ["done"]
