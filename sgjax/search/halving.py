"""`--tune`: successive halving for each model, on a development metric and seeds of its own."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sgjax.analysis import selection
from sgjax.config.grid import Point, axes
from sgjax.config.runs import Run
from sgjax.config.settings import columns, spec_of_column, specs
from sgjax.engine import distributed
from sgjax.engine.job import Experiment
from sgjax.engine.sweep import Sweep
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.search.goal import Goal
from sgjax.search.rounds import SearchSpace, fresh_seeds
from sgjax.store.tabulate import development_metrics

_FIRST_SEED = 1_000_000
_MOST_RUNGS = 3
_AROUND_THE_RECIPE = {float: (1 / 9, 1 / 3, 1, 3, 9), int: (1 / 2, 1, 2)}


class _Trial(NamedTuple):
    model: str
    values: Point


class SuccessiveHalving:
    """Tunes each model, scoring a trial by its mean over all the model's conditions.

    Attributes:
        others: The flags that are not tuned.
        first_runs: Those of the first rung.
    """

    def __init__(self, command: SearchSpace, goal: Goal, metric: str | None) -> None:
        family, given, grid, expand = command
        self._family = family
        self._expand = expand
        flags = dict(_hyperparameter(family, flag) for flag in goal.tune)
        self.others = {flag: value for flag, value in given.items() if flag not in flags.values()}
        runs = grid(self.others)
        development = development_metrics([run.settings for run in runs])
        # An accuracy often ties.
        usual = sorted(development, key=lambda name: not name.endswith("loss"))
        self.metric = metric or next(iter(usual), "id_loss")
        selection.check_metric(self.metric, development)
        seeds = fresh_seeds({run.settings.seed for run in runs}, [_FIRST_SEED])
        self._seeds = list(itertools.islice(seeds, _MOST_RUNGS))
        self._conditions: dict[str, dict[str, Point]] = {}
        recipes = {}
        for run in runs:
            point = run.provenance[0].chosen
            model = run.settings.model
            self._conditions.setdefault(model, {})[repr(point)] = point
            recipes[model] = columns(family.settings, vars(run.settings))
        listed = axes(family, given)
        for name in flags.keys() - listed.keys():
            if all(recipe.get(name) is None for recipe in recipes.values()):
                raise UsageError(
                    f"--tune={name} needs values to try. Give them, as --{name}=a,b,c."
                )
        self._all_listed = flags.keys() <= listed.keys()
        self._trials = {
            model: self._distinct(
                model, {n: listed.get(n) or _around(family, n, recipe) for n in flags}, goal.trials
            )
            for model, recipe in recipes.items()
        }
        most = max(map(len, self._trials.values()))
        if most < 2 or not all(self._trials.values()):
            raise UsageError(
                f"--tune={','.join(goal.tune)} has nothing to choose from. Give several values."
            )
        self._rungs = min(_MOST_RUNGS, math.ceil(math.log2(most)))
        self.first_runs = [
            run for trials in self._trials.values() for t in trials for run in self._runs(t, 0)
        ]

    def _distinct(self, model: str, values: Mapping[str, Sequence[Any]], most: int) -> list[_Trial]:
        """Samples up to `most` trials that give distinct runs.

        Every model draws in the same order.
        """
        if (count := math.prod(map(len, values.values()))) > 10**5:
            raise UsageError(f"--tune has {count:,} combinations. Give fewer values.")
        every = list(itertools.product(*values.values()))
        random.Random(0).shuffle(every)
        point = next(iter(self._conditions[model].values()))
        found: dict[str, _Trial] = {}
        for combination in every:
            trial = _Trial(model, dict(zip(values, combination, strict=True)))
            try:
                found.setdefault(self._expand([{**point, **trial.values, "seed": 0}])[0].id, trial)
            except UsageError:
                if self._all_listed:  # Or else the fault may be in a value of ours.
                    raise
            if len(found) == most:
                break
        return list(found.values())

    def _runs(self, trial: _Trial, rung: int) -> list[Run]:
        """Returns a trial's runs at a rung. Each rung adds a seed and doubles the steps."""
        points = []
        for condition in self._conditions[trial.model].values():
            point = {**condition, **trial.values, "seed": self._seeds[: rung + 1]}
            steps = getattr(self._expand([point])[0].settings, "steps", None)
            if steps and rung < self._rungs - 1:
                point["steps"] = max(steps >> (self._rungs - 1 - rung), 1)
            points.append(point)
        return self._expand(points)

    def choose(self, sweep: Sweep) -> tuple[dict[str, Point], list[Point]]:
        """Runs the rungs. Returns each model's chosen values, and the rows of tuning.csv."""
        alive = dict(self._trials)
        rows: list[Point] = []
        for rung in range(self._rungs):
            trials = [
                trial for survivors in alive.values() if len(survivors) > 1 for trial in survivors
            ]
            runs = [self._runs(trial, rung) for trial in trials]
            sweep.finish(list({run.id: run for trial_runs in runs for run in trial_runs}.values()))
            costs = distributed.broadcast(lambda runs=runs: self._costs(sweep, runs))  # type: ignore[misc]
            scored = sorted(zip(costs, trials, runs, strict=True), key=lambda entry: entry[0][:2])
            for model in dict.fromkeys(trial.model for trial in trials):
                ranked = [entry for entry in scored if entry[1].model == model]
                if ranked[0][0][1] == math.inf:
                    raise UsageError(
                        f"Every trial of {model} diverged, so --tune has nothing to choose. Give "
                        "other values, such as a lower --learning_rate."
                    )
                last = rung == self._rungs - 1
                kept = 1 if last else max(2, math.ceil(len(ranked) / 2))
                alive[model] = [trial for _, trial, _ in ranked[:kept]]
                for place, ((*_, mean), trial, trial_runs) in enumerate(ranked):
                    outcome = "dropped" if place >= kept else "chosen" if last else "kept"
                    row = {
                        "model": model,
                        **trial.values,
                        "rung": rung + 1,
                        "runs": len(trial_runs),
                    }
                    rows.append({**row, self.metric: mean, "outcome": outcome})
        return {model: trials[0].values for model, trials in alive.items()}, rows

    def _costs(self, sweep: Sweep, trials: Sequence[Sequence[Run]]) -> list[list[float]]:
        results = sweep.tables().results.set_index("run_id")
        results = results.reindex(columns=["status", self.metric])
        scores = (results.loc[[run.id for run in runs]] for runs in trials)
        return [
            [*selection.cost(table, self.metric), float(table[self.metric].mean())]
            for table in scores
        ]


def _hyperparameter(family: Experiment, flag: str) -> tuple[str, str]:
    """Returns a hyperparameter's column and flag, or raises if `flag` is none."""
    declared = specs(family.settings).values()
    name = next((spec.name for spec in declared if spec.flag == flag), flag)
    spec = spec_of_column(family.settings, name)
    if spec is None or not spec.hyperparameter:
        known = [other.flag for other in declared if other.hyperparameter and not other.prefix]
        raise UsageError(
            f"--tune={shown(flag)} is no hyperparameter.{did_you_mean(flag, known)} "
            f"Choose from: {', '.join(known)}."
        )
    return name, flag if spec.prefix else spec.flag


def _around(family: Experiment, name: str, recipe: Mapping[str, Any]) -> list[Any]:
    """Values to try for a hyperparameter whose flag lists none."""
    usual = recipe.get(name)
    spec = spec_of_column(family.settings, name)
    assert spec
    if usual is None:  # This model lacks it.
        return [spec.default] if not spec.prefix else ["0"]
    if type(usual) not in _AROUND_THE_RECIPE or not usual:
        raise UsageError(f"--tune={name} needs values to try. Give them, as --{name}=a,b,c.")
    scaled = (usual * factor for factor in _AROUND_THE_RECIPE[type(usual)])
    values = (round(value) if type(usual) is int else float(f"{value:.3g}") for value in scaled)
    return [value for value in dict.fromkeys(values) if spec.allows(value)]
