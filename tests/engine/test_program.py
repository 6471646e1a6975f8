import dataclasses

import jax
import jax.export
import numpy as np
import pytest

import sgjax
from sgjax.engine import grid
from sgjax.engine.layout import Layout
from sgjax.engine.program import Cohort, _compiler_options, matmul_precision, over_runs
from sgjax.families.entropy import FAMILY
from sgjax.families.entropy.task import EntropyTask


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_training_step_lowers_for_accelerators(platform, precision):
    runs = grid.expand(FAMILY, "smoke", {"precision": precision})
    cohort = Cohort(EntropyTask, runs[0].settings)
    traced = cohort.traced([run.settings for run in runs])
    state, data = jax.eval_shape(over_runs(cohort.start, 2, 4), traced, np.ones(4, bool), None)
    with matmul_precision(precision):
        export = jax.export.export(jax.jit(over_runs(cohort.train, 3, 4)), platforms=[platform])
        exported = export(traced, state, data, None, np.zeros(2, np.int32))
    assert exported.platforms == (platform,)
    products = [line for line in exported.mlir_module().splitlines() if "hlo.dot_general" in line]
    assert products
    assert all(("HIGHEST" if precision == "float32" else "xbf16>") in line for line in products)


def test_xla_knows_the_option_behind_deterministic():
    options = _compiler_options(Layout("gpu", 1, 1, 1, True), deterministic=True)
    lowered = jax.jit(abs).lower(-1.0)
    assert options
    assert lowered.compile(options)(-1.0) == 1
    with pytest.raises(jax.errors.JaxRuntimeError):
        lowered.compile({"xla_gpu_no_such_option": True})


@pytest.mark.slow
def test_bfloat16_is_close_to_float32_but_is_another_condition():
    flags = {"preset": "smoke", "seeds": 0, "entropy": 2, "num_verbs": 4, "evaluations": 1}
    low, high = sgjax.sweep("entropy", precision="float32,bfloat16", **flags).train_loss
    assert low != high
    assert low == pytest.approx(high, rel=0.02)


@pytest.mark.slow
def test_sweeping_the_traced_settings_traces_the_loss_once():
    traces = []

    class Counted(EntropyTask):
        def loss(self, *arguments):
            traces.append(self.settings)
            return super().loss(*arguments)

    family = dataclasses.replace(FAMILY, execute=dataclasses.replace(FAMILY.execute, task=Counted))
    swept = {"learning_rate": [1e-3, 1e-2], "weight_decay": [0, 1], "dropout": [0, 0.2]}
    small = {"num_verbs": 4, "width": 8, "steps": 4, "evaluations": 1}
    results = sgjax.sweep(family, preset="smoke", parallel=1, **small, **swept)
    assert len(traces) == 1
    assert results.train_loss.nunique() == 32  # And each of the five does reach the program.
