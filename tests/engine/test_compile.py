import jax
import numpy as np
import optax
import pytest

import sgjax
from sgjax.config import grid
from sgjax.config.options import Options
from sgjax.engine.cohort import Cohort
from sgjax.engine.compile import Compiler, compiler_options, lift, mesh_of
from sgjax.engine.plan import Layout
from sgjax.engine.wave import Wave
from sgjax.families.entropy import FAMILY
from sgjax.families.entropy.task import EntropyTask
from sgjax.precision import policy
from tests.toy import TOY, ToyTask, toy_family


def lowered_step(platform, **flags):
    runs = [run.settings for run in grid.expand(FAMILY, "smoke", flags)]
    cohort = Cohort(EntropyTask, runs[0])
    traced, mesh = cohort.traced(runs), mesh_of(jax.devices("cpu"))
    state = jax.eval_shape(lift(cohort.start, 2, mesh), traced, np.ones(4, bool), None)
    data = jax.eval_shape(lift(cohort.draw, 1, mesh), traced, None)
    with policy(runs[0].precision):
        train = jax.jit(lift(cohort.train, 3, mesh))
        traced = train.trace(traced, state, data, None, np.zeros(2, np.int32))
        return traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("platform", "precision", "mark"),
    [
        ("tpu", "float32", "HIGHEST"),
        ("cuda", "tensorfloat32", "HIGH]"),
        ("tpu", "bfloat16", "xbf16>"),
    ],
)
def test_every_product_of_a_step_has_the_precision_asked_for(platform, precision, mark):
    lines = lowered_step(platform, precision=precision).splitlines()
    products = [line for line in lines if "hlo.dot_general" in line]
    assert products
    assert all(mark in line for line in products)


def test_relative_positions_gather_nothing_on_a_tpu():
    def gathers(platform):
        lines = lowered_step(platform, model="transformer_relative").splitlines()
        return [line for line in lines if 'hlo.gather"' in line and "xf32>" in line]

    assert gathers("cuda")
    assert not gathers("tpu")


def test_sweeping_the_steps_compiles_one_program_that_follows_each_schedule(compiled):
    class Decaying(ToyTask):
        def optimizer(self):
            return optax.sgd(lambda step: 0.1 * (1 - step / self.steps_of_run))

    together = sgjax.sweep(toy_family(Decaying), out="all", steps=[7, 20, 45])
    assert compiled.count("train") == 1
    alone = sgjax.sweep(toy_family(Decaying), out="alone", steps=20)
    assert together.error[1] == alone.error[0]
    assert together.error.nunique() == 3


def test_a_second_device_compiles_from_the_same_trace():
    traces = []

    class Counted(ToyTask):
        def loss(self, *arguments):
            traces.append(self.settings)
            return super().loss(*arguments)

    (run,), compiler = grid.expand(TOY, "quick", {}), Compiler(Options())
    cohort, errors = Cohort(Counted, run.settings), set()
    for device in jax.local_devices(backend="cpu"):
        wave = Wave(compiler.program(cohort, Layout("cpu", 1, 1, False), mesh_of([device])), [run])
        while not wave.finished:
            wave.advance()
        assert wave._state.active.devices() == {device}
        errors.add(wave.summarize()[0][0].metrics["error"])
    assert len(traces) == len(errors) == 1


@pytest.mark.parametrize(
    "read",
    [
        lambda steps: len(range(steps)),
        lambda steps: steps * 2**30 / 2**30,
        lambda steps: steps if isinstance(steps, int) else 0,
        lambda steps: 7 if steps == 7 else 20,
    ],
)
def test_a_task_that_reads_the_setting_gets_plain_steps(read):
    class Reading(ToyTask):
        def evaluate(self, params, data):
            return {"error": np.float32(read(self.settings.steps))}

    assert list(sgjax.sweep(toy_family(Reading), steps=[7, 20]).error) == [7, 20]


def test_an_optimiser_of_ones_own_sees_the_parameters_by_name():
    class Frozen(ToyTask):
        def init(self, key):
            return {**super().init(key), "unused": np.ones(2, np.float32)}

        def optimizer(self):
            still = optax.masked(optax.set_to_zero(), {"weights": True, "unused": False})
            return optax.chain(super().optimizer(), still)

    assert sgjax.sweep(toy_family(Frozen), steps=[8, 40]).error.nunique() == 1
    assert sgjax.sweep(TOY, out="free", steps=[8, 40]).error.nunique() == 2


def test_xla_knows_the_options_for_a_gpu():
    options = compiler_options("gpu", threaded=True, deterministic=True)
    lowered = jax.jit(abs).lower(-1.0)
    assert options["xla_gpu_deterministic_ops"]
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
def test_sweeping_the_traced_settings_compiles_the_step_once(compiled):
    usual = {"learning_rate": 1e-3, "weight_decay": 0, "dropout": 0, "steps": 4, "entropy": 0}
    other = {"learning_rate": 1e-2, "weight_decay": 1, "dropout": 0.2, "steps": 6, "entropy": 1}
    usual, other = usual | {"seed": 0}, other | {"seed": 1}
    points = [usual, *(usual | {name: value} for name, value in other.items())]
    small = {"num_verbs": 4, "width": 8, "evaluations": 1}
    results = sgjax.sweep(FAMILY, preset="smoke", parallel=1, points=points, **small)
    assert compiled.count("train") == 1
    assert results.train_loss.nunique() == 7  # And each of the six does reach the program.
