"""Kills a sweep with SIGKILL at random moments, and compares it with an unbroken one.

  python -m tests.faults 30

Further arguments are added to the sweep's flags, as --layout=mesh is.
"""

import functools
import random
import sys
import tempfile
import time
from pathlib import Path

from tests import helpers
from tests.helpers import finish

SWEEP = ("launch.entropy_sweep", "--preset=smoke", "--steps=160", "--evaluations=2")
start = functools.partial(helpers.start, XLA_FLAGS="")  # Compiles as users do, unlike the tests.


def _stored(out):
    """Changes whenever the sweep starts or ends a save."""
    try:
        return {
            *out.glob("checkpoints/*/*"),
            *out.glob("checkpoints/*/*/*"),
            *out.glob("*s/*.json"),
        }
    except FileNotFoundError:  # An old checkpoint went while we looked.
        return set()


def _half_saved(out):
    states = [path for path in out.glob("checkpoints/state/*") if not (path / "wave.json").exists()]
    return bool(states or list(out.rglob("*tmp*")) or list(out.rglob("*.partial")))


def survive(kills, directory, sweep=SWEEP, seed=0):
    """Returns how many of the kills left a save half done. A sweep that ends first starts anew."""
    rng, directory, command = random.Random(seed), Path(directory), (*sweep, "--checkpoint_every=0")
    finish(start(*command, f"--out={directory / 'unbroken'}"))
    outs, while_saving = [directory / "killed-0"], 0
    while kills:
        process, seen = start(*command, f"--out={outs[-1]}"), _stored(outs[-1])
        for _ in range(rng.randint(1, 9)):
            while process.poll() is None and _stored(outs[-1]) == seen:
                time.sleep(0.002)
            seen = _stored(outs[-1])
        time.sleep(rng.choice([0, rng.expovariate(3)]))
        process.kill()
        errors = process.communicate()[1]
        assert process.returncode <= 0, errors
        if process.returncode:
            kills, while_saving = kills - 1, while_saving + _half_saved(outs[-1])
        else:
            outs.append(directory / f"killed-{len(outs)}")
    finish(start(*command, f"--out={outs[-1]}"))
    for out in outs:
        for table in (directory / "unbroken").glob("*.csv"):
            assert (out / table.name).read_bytes() == table.read_bytes(), out / table.name
    return while_saving


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        while_saving = survive(int(sys.argv[1]), scratch, (*SWEEP, *sys.argv[2:]))
    print(
        f"After {sys.argv[1]} kills, {while_saving} in mid-save, every table is the unbroken one."
    )
