"""Whole sweeps that a seed draws, checked against an oracle in plain Python.

`python -m tests.random_sweeps 300` runs that many. A new feature joins in two places:

    data.py, drawing.py    draw it, as a property of the examples or as a flag;
    oracle.py, report.py   say what it must do to a run's numbers, or to the report.

`running.py` gives the commands, and `observing.py` reads what a run was trained on and wrote.
Each part of a sweep draws from a generator of its own, so a new part leaves the others as they are.

`--kind=arrays` draws examples that are more than two lists of words, and `--kind=over_time`
commands that observe, measure and extend those. Each is one module of that name.
"""
