"""Commands that observe, measure and extend the runs of arrays.py, against one fresh command."""

import math
import random
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sgjax
from tests.random_sweeps import arrays
from tests.random_sweeps.observing import read_csv
from tests.random_sweeps.running import Outcome

SHORT, LONG = 24, 40


def summed_loss(run: Any) -> dict[str, float]:
    """The recorded loss, by another way."""
    examples = run.examples("ood")
    if run.settings.output != "values":
        return {"summed_loss": -run.log_prob(examples).sum()}
    errors = [
        (own[: len(one["target"]), 0] - one["target"]) ** 2
        for one, own in zip(examples, run.apply(examples), strict=True)
    ]
    return {"summed_loss": np.nansum(np.concatenate(errors))}


def _commands(rng: random.Random) -> list[dict[str, Any]]:
    """The last one asks for the long runs, and measures them."""

    def observing() -> dict[str, Any]:
        flags: dict[str, Any] = {}
        if rng.random() < 0.7:
            listed = ",".join(map(str, rng.sample(range(LONG), 2)))
            flags["evaluate_at"] = rng.choice(["every:8", "every:12", "log:3", listed])
        if rng.random() < 0.5:
            flags["keep_steps"] = rng.choice(["evaluations", "0,8", "evaluations,5"])
        if rng.random() < 0.5:
            flags["measure"] = summed_loss
        return flags

    first = observing()
    if rng.random() < 0.5:  # As one who only wants more steps would ask.
        first["measure"] = summed_loss
        return [first | {"steps": SHORT}, first | {"steps": LONG}]
    last = observing() | {"steps": LONG, "measure": summed_loss}
    return [first | {"steps": rng.choice([SHORT, LONG])}, last]


def _asked(flags: dict[str, Any], steps: int) -> set[int]:
    spacing, _, number = flags.get("evaluate_at", "").partition(":")
    if spacing == "every":
        return set(range(int(number), steps, int(number)))
    if spacing == "log":
        return {1, round(steps**0.5)}
    return {int(step) for step in spacing.split(",") if step and int(step) < steps}


def check(seed: int, folder: Path) -> Outcome:
    began = time.monotonic()
    sweep, rng = arrays.draw(seed), random.Random(f"{seed}/time")
    splits = arrays.splits_of(sweep, rng)
    flags = sweep.flags | arrays.data_flags(sweep, splits, folder / "data")
    flags |= {"preset": "smoke", "quiet": True, "schedule": "constant", "warmup_steps": 4}
    out, commands, evaluated = folder / "sweep", _commands(rng), set()
    for command in commands:
        results = sgjax.sweep("pairs", out=out, **flags | command)
        if command["steps"] == LONG:
            steps = {int(row["step"]) for row in _curve(out, results.run_id[0])}
            assert steps >= evaluated | _asked(command, LONG) | {LONG}, f"{command} gave {steps}"
            evaluated = steps
    budgets = {command["steps"] for command in commands}
    assert len(read_csv(out / "results.csv")) == len(budgets) * len(flags["seeds"]), commands
    fresh = sgjax.sweep("pairs", out=folder / "fresh", **flags | {"steps": LONG})
    places = arrays.counted_places(sweep, splits["ood"])
    for ours, theirs in zip(results.run_id, fresh.run_id, strict=True):
        (run,), (alone,) = sgjax.load(out, run_id=ours), sgjax.load(folder / "fresh", run_id=theirs)
        same = jax.tree.map(np.array_equal, run.params, alone.params)
        assert all(jax.tree.leaves(same)), f"Other weights than a fresh run's: {sweep}, {commands}"
        rows = {int(row["step"]): row for row in _curve(out, ours)}
        assert all(rows[step]["summed_loss"] for step in _asked(commands[-1], LONG) | {LONG})
        for step, row in rows.items():
            if row["summed_loss"] and row["ood_loss"]:
                measured, recorded = float(row["summed_loss"]) / places, float(row["ood_loss"])
                assert math.isclose(measured, recorded, rel_tol=1e-4, abs_tol=1e-5), (step, sweep)
    partly_right = sum(row.get("ood_accuracy") not in (0, 1) for row in results.to_dict("records"))
    return Outcome(None, len(results), partly_right, seconds=time.monotonic() - began)


def _curve(out: Path, run_id: str) -> list[dict[str, str]]:
    return [row for row in read_csv(out / "curves.csv") if row["run_id"] == run_id]
