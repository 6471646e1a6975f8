"""The one-hot forms that stand in for gathers in a GPU's deterministic mode."""

import jax
import numpy as np
import pytest

from sgjax.engine.cohort import Cohort
from sgjax.families.pairs.task import PairsTask
from sgjax.kernels import dispatch, gather
from sgjax.precision import policy
from tests.families.pairs.test_padding import runs_of

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    "flags",
    [
        {"model": "transformer", "positions": "relative"},
        pytest.param({"output": "label", "generator.output": "label"}, marks=SLOW),
        pytest.param({"model": "gru"}, marks=SLOW),
    ],
    ids=str,
)
def test_a_step_without_scatters_gives_the_same_update(flags):
    (run,) = runs_of(seeds=0, width=8, batch_size=8, warmup=0, **flags)
    cohort = Cohort(PairsTask, run.settings, chunk=1)
    traced = cohort.arguments_of()
    state = jax.jit(cohort.start)(traced, True, None)
    arguments = traced, state, jax.jit(cohort.draw)(traced, None), None, np.array([0, 8, 0])

    def step(avoids):
        with policy("float32"), dispatch.native(False), gather.avoiding_scatters(avoids):
            program = jax.jit(lambda *given: cohort.train(*given)).trace(*arguments)
        after, _ = program.lower().compile()(*arguments)
        return "scatter-add" in str(program.jaxpr), after.optimizer

    (scatters, wanted), (still_scatters, found) = step(False), step(True)
    assert scatters and not still_scatters
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), found, wanted)
