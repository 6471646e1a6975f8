"""The parts of a report that are made on request: a selection, and differences from a baseline."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from sgjax.analysis import differences, selection, stats
from sgjax.analysis.conditions import Contrast
from sgjax.analysis.export import tensorboard
from sgjax.analysis.lines import naming
from sgjax.analysis.pairing import Baseline, pair_up
from sgjax.analysis.section import Section
from sgjax.analysis.stats import estimates
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store.tables import Tables

FLAG_HELP = {
    "select_by": "Choose among swept hyperparameters by this development metric.",
    "baseline": "Give paired differences from the runs with this SETTING=VALUE, or several.",
    "metric": "The metric of thresholds, onsets, heat maps and searches. By default ood_accuracy "
    "or, without that, ood_loss.",
    "level": "The value of that metric which a threshold crosses. By default 0.5 for a score "
    "between 0 and 1, and for --find. A report has no threshold of a loss without it.",
    "tensorboard": "Also write the curves into <out>/tensorboard.",
}
USUAL_METRIC = "ood_accuracy"


@dataclasses.dataclass(frozen=True)
class Extras:
    """What a report is asked for beyond the usual. None of it changes a run."""

    select_by: str | None = None
    baseline: str | None = None
    tensorboard: bool = False
    metric: str | None = None
    level: float | None = None

    def check(self, tables: Tables) -> None:
        """Refuses what cannot be done with these runs, which need not have been trained yet."""
        if self.select_by is not None:
            selection.check_metric(self.select_by, tables.development)
            selection.contests(tables)
        if self.baseline is not None:
            baseline = Baseline.parse(self.baseline, tables)
            if self.select_by is None:
                pair_up(tables, baseline)
        if self.tensorboard:
            tensorboard.check_installed()

    def metric_in(self, tables: Tables, headline: Sequence[str]) -> str | None:
        """Returns --metric or its default, or None while no run has a score."""
        if self.metric is None:
            usual = (USUAL_METRIC, *headline, "ood_loss", *tables.metrics)
            return next((name for name in usual if name in tables.metrics), None)
        if tables.metrics and self.metric not in tables.metrics:
            raise UsageError(
                f"--metric={shown(self.metric)} is no metric of these runs."
                f"{did_you_mean(self.metric, tables.metrics)} "
                f"Choose from: {', '.join(tables.metrics)}."
            )
        return self.metric if tables.metrics else None


class Comparison(NamedTuple):
    table: pd.DataFrame
    section: Section


def compare(tables: Tables, headline: Sequence[str], extras: Extras) -> dict[str, Comparison]:
    """Builds the --select_by and --baseline tables, by file name.

    With both, differences are between the selected runs.
    """
    made = {}
    named = naming(tables)
    selected: Sequence[str] = ()
    if extras.select_by in tables.metrics:  # It is missing if every run diverged.
        made["selection"], chosen = _selection(tables, str(extras.select_by), named, headline)
        selected = tables.hyperparameters
        tables = tables.only(chosen)
    if extras.baseline is not None:
        metric = extras.metric_in(tables, headline)
        made["differences"] = _differences(
            tables, extras.baseline, selected, named, headline, metric
        )
    return made


def _selection(
    tables: Tables, metric: str, named: Sequence[str], headline: Sequence[str]
) -> tuple[Comparison, pd.DataFrame]:
    summary, chosen = selection.select(tables, metric)
    brief = estimates(summary, named, list(dict.fromkeys([metric, *headline])))
    brief.insert(len(named), "of", summary.candidates)
    text = (
        f"For each model and data condition, the hyperparameters with the best mean {metric}, "
        "out of the number under 'of'. The test scores played no part in the choice."
    )
    findings = []
    if unsettled := (~summary.settled).sum():
        findings.append(
            f"{unsettled} of {len(summary)} choices are not settled: with other seeds, another "
            f"candidate may have the best {metric}."
        )
    if ties := (summary.tied > 1).sum():
        findings.append(
            f"{metric} ties in {ties} of {len(summary)} choices, and the first candidate in sorted "
            "order was taken. A loss seldom ties."
        )
    if unused := len(tables.results) - (summary.candidates * summary.shared_seeds).sum():
        findings.append(
            f"Candidates have unequal seeds, and are compared on those that they share, as few as "
            f"{summary.shared_seeds.min()}. That leaves {unused} runs out of the choice."
        )
    section = Section(f"Chosen by {metric}", text, findings, table=brief, table_name="selection")
    return Comparison(summary, section), chosen


def _differences(
    tables: Tables,
    flag: str,
    selected: Sequence[str],
    named: Sequence[str],
    headline: Sequence[str],
    metric: str | None,
) -> Comparison:
    baseline = Baseline.parse(flag, tables)
    pairs, unpaired, advice = pair_up(tables, baseline, selected)
    summary = differences.summary_of(tables, pairs)
    shown_metrics = list(dict.fromkeys([*headline, metric] if metric else headline))
    brief = estimates(summary, named, shown_metrics, signed=True, bounded=[metric])
    if f"{metric}_bound" in brief:
        ends = (summary[f"{metric}_bound_{end}"] for end in ("low", "high"))
        place = brief.columns.get_loc(f"{metric}_bound") + 1
        brief.insert(place, "verdict", list(map(stats.direction, *ends)))
    brief["differs_in"] = summary.differs_in
    if summary.duplicated(list(tables.conditions)).any():
        brief = brief.drop(columns="differs_in").assign(against=summary.against)
    text = (
        f"Each run minus the baseline run with the same seed and other conditions. {stats.LEGEND} "
        "Where the bound spans 0 the difference is not settled, and --within adds seeds. Settings "
        "that follow from the compared one, as a model's recipe does, differ too."
    )
    asked = sum(len(condition.rows) for condition in {*unpaired, *(first for first, _ in pairs)})
    alone = asked - len(differences.by_seed(tables, pairs).drop_duplicates(["run_id", *named]))
    findings = (
        [f"{alone} runs have no baseline run to pair with. {advice}".strip()] if alone else []
    )
    contrast = Contrast(tables, baseline.values)
    unasked = {*" ".join(summary.differs_in).split()} - contrast.free - contrast.recipe
    if data := [name for name in tables.conditions if name in unasked]:
        findings.append(f"Some pairs also differ in {', '.join(data)}, which no flag gave.")
    section = Section(
        f"Differences from {flag}", text, findings, table=brief, table_name="differences"
    )
    return Comparison(summary, section)
