"""The parts of a report that are made on request: a selection, and differences from a baseline."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from sgjax.analysis import tensorboard
from sgjax.analysis.differences import is_baseline, paired_differences
from sgjax.analysis.lines import telling_apart
from sgjax.analysis.section import Section
from sgjax.analysis.selection import select
from sgjax.analysis.statistics import estimates
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.tables import Tables

FLAG_HELP = {
    "select_by": "Choose among swept hyperparameters by this development metric.",
    "baseline": "Give paired differences from the runs with this SETTING=VALUE.",
    "tensorboard": "Also write the curves into <out>/tensorboard.",
}


@dataclasses.dataclass(frozen=True)
class Extras:
    """What a report is asked for beyond the usual. None of it changes a run."""

    select_by: str | None = None
    baseline: str | None = None
    tensorboard: bool = False

    def check(
        self, runs: pd.DataFrame, conditions: Sequence[str], development: Sequence[str]
    ) -> None:
        """Refuses what cannot be done with these runs, which need not have been trained yet."""
        if self.select_by is not None and self.select_by not in development:
            hint = (
                ""
                if self.select_by.startswith("ood")
                else did_you_mean(self.select_by, development)
            )
            raise UsageError(
                f"--select_by={shown(self.select_by)} is no development metric of every run: some "
                "lack it, or it is scored on a test file, and test scores must not choose."
                f"{hint} Use one of: {', '.join(development)}."
            )
        if self.baseline is not None:
            is_baseline(runs, conditions, self.baseline)
        if self.tensorboard:
            tensorboard.check_installed()


class Comparison(NamedTuple):
    table: pd.DataFrame
    section: Section


def compare(tables: Tables, headline: Sequence[str], extras: Extras) -> dict[str, Comparison]:
    """Each table by the name of its file. With both, differences are between the chosen runs."""
    made = {}
    named = telling_apart(tables.results, tables.conditions)
    if extras.select_by in tables.metrics:  # It is not if every run diverged.
        metric = str(extras.select_by)
        summary, chosen = select(tables, metric)
        brief = estimates(summary, named, list(dict.fromkeys([metric, *headline])))
        brief.insert(len(named), "of", summary.candidates)
        text = (
            f"For each model and data condition, the hyperparameters with the best mean {metric}, "
            "out of the number under 'of'. The test scores played no part in the choice."
        )
        ties = f"{metric} ties in {(summary.tied > 1).sum()} of {len(summary)} choices, and the "
        ties += "first candidate in sorted order was taken. A loss seldom ties."
        findings = [ties] if (summary.tied > 1).any() else []
        section = Section(
            f"Chosen by {metric}", text, findings, table=brief, table_name="selection"
        )
        made["selection"] = Comparison(summary, section)
        tables = dataclasses.replace(tables, results=chosen)
    if extras.baseline is not None:
        summary, unpaired = paired_differences(tables, extras.baseline)
        brief = estimates(summary, named, headline, signed=True).assign(
            differs_in=summary.differs_in
        )
        text = (
            "Each run minus the baseline run with the same seed and other conditions: means "
            "± half of the 95% Student t interval. One that spans 0 shows no difference."
        )
        findings = [f"{unpaired} runs have no baseline run to pair with."] if unpaired else []
        title = f"Differences from {extras.baseline}"
        section = Section(title, text, findings, table=brief, table_name="differences")
        made["differences"] = Comparison(summary, section)
    return made
