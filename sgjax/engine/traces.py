"""What a run computes, as one function whose trace can be hashed."""

import jax

from sgjax.arrays import PyTree
from sgjax.engine import train_step
from sgjax.engine.cohort import Cohort, Traced
from sgjax.engine.flat_params import split_state
from sgjax.engine.optim import NetworkTask
from sgjax.engine.task import Task, data_key, named_key, with_extra


def computed(
    cohort: Cohort, inspects: bool, traced: Traced, shared: PyTree, step: jax.Array
) -> tuple[PyTree, PyTree, PyTree]:
    """Computes one step and one evaluation to hash. It leaves out the engine, which may change."""
    task: Task = cohort.task_for(traced, shared)
    key = named_key(task.settings.seed, "init")
    optimizer = task.optimizer()
    data = task.data(data_key(task.settings))
    params = task.init(key)

    found = train_step.differentiate(task, params, data, step, key)
    trained = split_state(params)[0]
    state = jax.lax.optimization_barrier(optimizer.init(trained))
    moved = train_step.updates_of(optimizer, found, state, trained)
    row, details = with_extra(task.evaluate(params, data))
    findings = task.inspect(params, data, details) if inspects else None
    fixed = [jax.tree_util.keystr(path) for path, f in jax.tree.leaves_with_path(found.fixed) if f]
    untrained_arrays = found.model_state | dict.fromkeys(fixed, True)
    training = params, (found.loss, found.batch), jax.tree.leaves(moved), untrained_arrays
    rate = None
    if isinstance(task, NetworkTask) and "schedule" in task.settings.users_code():
        rate = task.learning_rate(step)
    return training, (row, findings), rate
