"""The launcher of a sweep, whose flags derive from its family's settings."""

import dataclasses
import functools
import inspect
import shlex
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from sgjax.analysis.lines import show_value
from sgjax.command_line import Launcher, reporting_errors
from sgjax.commands import call_text, planning, sweeping
from sgjax.commands.report_state import FLAG_HELP
from sgjax.commands.request import Request, spelling
from sgjax.config.options import split_options
from sgjax.config.runs import PRESETS
from sgjax.config.settings import specs
from sgjax.families import Family
from sgjax.search import goal


def add_report_flags(launcher: Launcher, spelt: Callable[[str], str] = str) -> None:
    for name, help in FLAG_HELP.items():
        launcher.add(spelt(name), help, "Report", switch=name == "tensorboard")


class SweepLauncher(Launcher):
    """The flags of design and execution that every sweep has, and one for each setting."""

    def __init__(self, family: Family, description: str) -> None:
        super().__init__(description)
        self._family = family
        self.add("out", f"Where the sweep lives, by default runs/{family.name}-<preset>.")
        self.add("preset", f"The recipe: {', '.join(PRESETS)}. By default quick.")
        self.add("dry_run", "Print the runs and what is done, and train nothing.", switch=True)
        spelt = functools.partial(spelling, family)
        self.add(
            spelt("estimate"),
            "With --dry_run: time a few steps, to say how long it would take.",
            switch=True,
        )
        self.add(
            spelt("points"), "A CSV file with a row for each condition, in place of a product."
        )
        self._help["Flags"].append(f"  --{'flagfile':<20}Read flags from a file, one to a line.")
        first = inspect.get_annotations(family.settings)  # The family's own.
        for spec in sorted(
            specs(family.settings).values(), key=lambda spec: spec.name not in first
        ):
            if not spec.derived:
                self.add_spec(spec, "Settings (they override the preset; a,b,c sweeps one)", True)
        for name, help in goal.FLAG_HELP.items():
            self.add(spelt(name), help, "Searching")
        add_report_flags(self, spelt)
        for spec in (spec for spec in specs(family.options).values() if not spec.derived):
            self.add_spec(dataclasses.replace(spec, flag=spelt(spec.flag)), "Execution")

    def add_export(self, export: Callable[..., pd.DataFrame]) -> None:
        """Offers --export_data, which calls `export` with the directory, preset and settings."""
        self.add("export_data", "Train nothing, and write the data into this directory.")
        self._export = export

    def run(self, given: dict[str, Any]) -> None:
        out = given.pop("out", None)
        dry_run = given.pop("dry_run", False)
        if (directory := given.pop("export_data", None)) is not None and not dry_run:
            print(self._export(directory, **split_options(given)[1]).to_string(index=False))
            return
        preset = given.pop("preset", "quick")
        request = Request.parse(self._family, out, preset, given)
        if dry_run:
            _print_plan(request)
        else:
            sweeping.run(request, shlex.join(["python", *call_text.program(), *self.words]))


def launch(
    family: Family, description: str | None = "", arguments: Sequence[str] | None = None
) -> None:
    """Runs the family's sweep as the command line asks. `description` heads its --help."""
    launcher = SweepLauncher(family, description or family.title)
    with reporting_errors():
        launcher.run(launcher.parse_flags(arguments))


def _print_plan(request: Request) -> None:
    plan, notes = planning.plan(request)
    constant = [name for name in plan.columns[3:] if plan[name].nunique(dropna=False) == 1]
    print(plan.drop(columns=constant).map(show_value).to_string(index=False))
    common = " ".join(f"{name}={show_value(plan[name].iloc[0])}" for name in constant)
    print(textwrap.fill(f"All have: {common}", 100, subsequent_indent="  "))
    to_do, to_score = ((plan.status == status).sum() for status in ("to do", "to score"))
    scored = f", {to_score} to score" if to_score else ""
    print(
        f"Runs: {len(plan)} ({len(plan) - to_do - to_score} finished, {to_do} to do{scored}). "
        f"Cohorts: {plan.cohort.max()}. Directory: {request.store.directory}"
    )
    for note in notes:
        print(note)
