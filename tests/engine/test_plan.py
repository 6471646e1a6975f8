import math

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from etils import epath

import sgjax
from sgjax.config.options import Options
from sgjax.engine.plan import Layout, Machine, balanced_width, cut_into_waves
from sgjax.store.checkpoints import Checkpoints, SavedWave

LAYOUTS = st.builds(Layout, st.just("gpu"), st.integers(1, 3), st.integers(1, 4), st.just(True))
RUNS = st.lists(st.sampled_from("abcdefghijkl"), min_size=1, unique=True)


@hypothesis.given(RUNS, LAYOUTS, st.lists(st.tuples(RUNS, LAYOUTS), max_size=4), st.integers(4, 5))
def test_each_run_is_in_one_wave_with_runs_of_its_checkpoint(run_ids, layout, saved, widest):
    checkpoints = Checkpoints(epath.Path("nowhere"))
    checkpoints._saved = [SavedWave(ids, n, vars(was), []) for n, (ids, was) in enumerate(saved)]
    newest = {run: number for number, (ids, _) in enumerate(saved) for run in ids}
    waves = cut_into_waves(7, run_ids, layout, checkpoints, widest)
    assert sorted(run for wave in waves for run in wave.run_ids) == sorted(run_ids)
    for wave in waves:
        (number,) = {newest.get(run) for run in wave.run_ids}
        was = layout if number is None else saved[number][1]
        assert wave.layout == (was if was.devices == layout.devices else layout)
        assert 1 <= len(wave.run_ids) <= wave.layout.rows


@pytest.mark.parametrize(
    ("runs", "memory", "width"), [(35, 1e6, 35), (35, 250, 18), (35, 5, 1), (130, np.inf, 44)]
)
def test_automatic_waves_fit_the_memory_and_are_even(runs, memory, width):
    assert balanced_width(runs, memory, bytes_per_run=10) == width


@pytest.mark.parametrize(("cohort", "sweep"), [(35, 35), (5, 40), (9, 180), (1, 8)])
@pytest.mark.parametrize("platform", ["tpu", "gpu", "cpu"])
def test_a_mesh_takes_a_cohort_in_one_wave_over_all_devices(platform, cohort, sweep):
    machine, options = Machine(platform, 8, 96), Options("mesh" if platform == "cpu" else "auto")
    layout = machine.layout(options, cohort, sweep, lambda: 1)
    assert (machine.workers(options), layout.devices) == (1, 8)
    assert layout.width == math.ceil(cohort / 8)


def test_each_core_trains_its_own_run_and_only_on_one_cpu():
    assert Machine("cpu", 8, 8).workers(Options()) == 8
    assert Machine("cpu", 8, 8).layout(Options(), 35, 35, None) == Layout("cpu", 1, 1, False)
    assert Machine("cpu", 8, 8, hosts=2).workers(Options()) == 1
    for machine in (Machine("gpu", 2, 8), Machine("cpu", 2, 8, hosts=2)):
        with pytest.raises(sgjax.UsageError, match="--layout=cores is for one CPU"):
            machine.workers(Options("cores"))
