"""Sweeps that grow by random commands, against an oracle that knows only those commands."""

import dataclasses
import itertools
import random
import statistics

import pytest

import sgjax
from sgjax.analysis.compare import Extras, compare
from sgjax.config import grid
from sgjax.config.options import Options
from sgjax.config.settings import setting
from sgjax.engine.sweep import Sweep
from sgjax.engine.task import TrainingSettings
from sgjax.store.directory import Store
from tests.planted import planted
from tests.toy import toy_family

CHOICES = {
    "model": ["a", "b"],
    "size": [1, 2, 3],
    "remedy": [False, True],
    "learning_rate": [0.1, 0.2, 0.3],
}
NAMES = (*CHOICES, "steps")


@dataclasses.dataclass(frozen=True)
class Settings(TrainingSettings):
    model: str = setting("a", "")
    size: int = setting(1, "")
    remedy: bool = setting(False, "")


def recipe(preset, model):
    scale = {"quick": 1, "smoke": 2}[preset]
    return {
        "learning_rate": {"a": 0.1, "b": 0.2}[model],
        "steps": scale * {"a": 10, "b": 30}[model],
    }


def score(run):
    """Every setting and seed has an effect of its own, so a wrong partner shows."""
    return random.Random(repr([run[name] for name in (*NAMES, "seed")])).random()


FAMILY = planted(
    lambda settings: score(vars(settings)),
    toy_family(),
    settings=Settings,
    preset=lambda name, settings: recipe(name, settings.model),
)


def random_command(rng):
    names = rng.sample(sorted(CHOICES), rng.randint(1, 3))
    flags = {name: rng.sample(CHOICES[name], rng.randint(1, 2)) for name in names}
    return rng.choice(["quick", "quick", "quick", "smoke"]), flags, rng.sample(range(3), 2)


def complete(preset, point):
    run = {"model": "a", "size": 1, "remedy": False, **point}
    return tuple({**recipe(preset, run["model"]), **run}[name] for name in NAMES)


def oracle(commands, name, value):
    """By pair, its mean difference. A partner is what the same command gives at the baseline."""
    seeds = {}
    asked = []
    for preset, flags, numbers in commands:
        for values in itertools.product(*flags.values()):
            point = dict(zip(flags, values, strict=True))
            seeds.setdefault(complete(preset, point), set()).update(numbers)
            asked.append((preset, point))
    place = NAMES.index(name)
    known = {(preset, complete(preset, point)) for preset, point in asked}
    pairs = {
        (complete(preset, point), partner)
        for preset, point in asked
        if (preset, partner := complete(preset, {**point, name: value})) in known
    }
    pairs |= {(one, (*one[:place], value, *one[place + 1 :])) for one in seeds}  # Exact twins.

    def at(condition, seed):
        return score({**dict(zip(NAMES, condition, strict=True)), "seed": seed})

    return {
        (one, other): statistics.mean(at(one, seed) - at(other, seed) for seed in shared)
        for one, other in pairs
        if one != other and (shared := seeds[one] & seeds.get(other, set()))
    }


def grow(out, command):
    preset, flags, seeds = command
    with Sweep.open(FAMILY, Store(out), Options(), "") as sweep:
        sweep.finish(grid.expand(FAMILY, preset, {**flags, "seeds": seeds}))
        return sweep.tables()


def reported(tables, name, value):
    """By pair, as differences.csv gives them. None if it is refused."""
    try:
        rows = compare(tables, [], Extras(baseline=f"{name}={value}"))["differences"].table
    except sgjax.UsageError:
        return None
    found = {}
    for row in rows.to_dict("records"):
        theirs = dict(part.split("=") for part in row["against"].split())
        partner = (
            next(v for v in CHOICES.get(n, range(99)) if str(v) == theirs[n])
            if n in theirs
            else row[n]
            for n in NAMES
        )
        found[tuple(row[n] for n in NAMES), tuple(partner)] = row["ood_accuracy_mean"]
    return found


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_each_difference_is_the_oracles_in_any_order_and_none_changes_partner(seed):
    rng = random.Random(seed)
    compared = 0
    for trial in range(8):
        commands = [random_command(rng) for _ in range(4)]
        name = rng.choice(sorted(CHOICES))
        value = rng.choice(CHOICES[name])
        earlier = {}
        for count, command in enumerate(commands, 1):
            found = reported(grow(f"{trial}", command), name, value) or {}
            assert found == pytest.approx(oracle(commands[:count], name, value))
            assert earlier.keys() <= found.keys()
            earlier = found
            compared = compared + len(found)
        for command in rng.sample(commands, len(commands)):
            tables = grow(f"{trial} shuffled", command)
        assert (reported(tables, name, value) or {}) == pytest.approx(earlier)
    assert compared > 10
