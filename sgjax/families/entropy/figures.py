"""The entropy family's figures and findings."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sgjax.analysis import against, lexicons, plots, thresholds
from sgjax.analysis.crossing import Crossing
from sgjax.analysis.lines import Line, split_lines
from sgjax.analysis.section import Section
from sgjax.families.entropy.mistakes import SAMPLE_SIZE
from sgjax.families.entropy.published import published_curve
from sgjax.families.entropy.settings import EntropySettings
from sgjax.families.sequences import sequence_warnings
from sgjax.store.tables import Tables

_ENTROPY_LABEL = "Entropy of the free slot (bits)"


def present(tables: Tables) -> list[Section]:
    lines = split_lines(tables, "entropy")
    return [
        Section(
            "At the last step",
            "Exact match on the test commands, which have the held-out value in the slot "
            "from which it was barred in training. Dots are seeds, the line is their mean and the "
            "bars are its 95% t interval. The dotted line is in-distribution accuracy: where that "
            "is low, the model has not learned the task, and its test score says little.",
            findings=[f"{line.label}: {_critical_entropy(tables, line)}" for line in lines],
            threshold=("entropy", "ood_accuracy", 0.5),
            figure_name="accuracy_vs_entropy",
            figure=_accuracy_figure(tables, lines, "ood_accuracy", "Exact match on the test set"),
        ),
        Section("", warnings=sequence_warnings(tables)),
        *_other_axes(tables, lines),
        *lexicons.sections(tables, lines),
        _beside_the_paper(tables, lines),
        Section(
            "During training",
            "Means over seeds at each evaluation.",
            figure_name="learning_curves",
            figure=plots.learning_curves(
                tables,
                lines,
                by="entropy",
                by_label="Entropy (bits)",
                metrics={"id_accuracy": "In-distribution match", "ood_accuracy": "Test match"},
            ),
        ),
        *_mistakes(tables, lines),
    ]


def _beside_the_paper(tables: Tables, lines: list[Line]) -> Section:
    """Only the lines that have a published curve, since this score is chosen on the test set."""
    metric = "ood_accuracy_test_selected"
    name = "accuracy_vs_entropy_test_selected"
    lines = [line for line in lines if published_curve(tables.only(line.runs)) is not None]
    if not lines:
        return Section("", figure_name=name)
    return Section(
        "With the step chosen on the test set",
        "The authors keep the epoch with the lowest test loss, and this figure does the same "
        "with our evaluations. That can flatter a model: use it only to compare with them.",
        figure_name=name,
        figure=_accuracy_figure(tables, lines, metric, "Exact match at the lowest test loss"),
    )


def _other_axes(tables: Tables, lines: list[Line]) -> list[Section]:
    """Plots the same curves against other explanatory variables, where the sweep can tell."""
    varying = set(tables.varying())
    sections = []

    def add(x: str, label: str, title: str, lines: list[Line], findings: list[str]) -> None:
        def draw(axes: Axes, drawn: Sequence[Line]) -> Sequence[Artist]:
            return plots.draw_lines(axes, drawn, x, "ood_accuracy", "id_accuracy")

        figure = plots.accuracy_figure(lines, label, "Exact match on the test set", draw)
        text = "If the lines lie closer together here than above, this explains more than bits do."
        sections.append(Section(title, text, findings, f"accuracy_vs_{x}", figure))

    if varying & {"scaling", "train_size"} and "rare_examples" in tables.metrics:
        label = "Training commands with another value in the free slot"
        known = [Line(line.label, line.runs.dropna(subset="rare_examples")) for line in lines]
        known = [line for line in known if len(line.runs)]
        add("rare_examples", label, "Against the number of rare examples", known, [])
    if varying & {"num_verbs", "constituent"}:
        shares = [Line(n, runs.assign(entropy_share=_entropy_share(runs))) for n, runs in lines]
        sizes_differ = "train_size" in varying and "horizontal" not in set(tables.results.scaling)
        caution = ["These lines differ in train_size too. Give one --train_size to compare them."]
        label = "Entropy as a share of its maximum"
        title = "Against the share of the maximum"
        add("entropy_share", label, title, shares, caution if sizes_differ else [])
    return sections


def _entropy_share(runs: pd.DataFrame) -> pd.Series:
    first = runs.iloc[0]
    design = EntropySettings(num_verbs=int(first.num_verbs), constituent=first.constituent).design
    return (runs.entropy / design.scaling.uniform_levels[-1]).round(2)


def _mistakes(tables: Tables, lines: list[Line]) -> list[Section]:
    """Tabulates by line and level how often the error is the barred verb, with an example."""
    rows = []
    for line in lines:
        for level, runs in line.runs.groupby("entropy"):
            if len(errors := tables.rows_of("errors", runs)):
                errors = errors.sort_values("expected", key=lambda text: text.str.len())
                example = errors.iloc[len(errors) // 2]
                share = f"{runs.barred_verb_error_share.mean():.0%}"
                condition = {"model": line.label, "entropy": f"{level:g}", "wrong verb": share}
                rows.append({**condition, **example[["input", "expected", "output"]]})
    text = (
        f"Each run decodes the same {SAMPLE_SIZE} test commands. The column 'wrong verb' is the "
        "share of its errors in which the barred slot has another verb and all else is right, "
        "averaged over the seeds that erred. errors.csv has more examples."
    )
    return [Section("Mistakes", text, table=pd.DataFrame(rows))] if rows else []


def _accuracy_figure(tables: Tables, lines: Sequence[Line], metric: str, label: str) -> Figure:
    def draw(axes: Axes, drawn: Sequence[Line]) -> list[Artist]:
        keys = against.draw(axes, tables, drawn, "entropy", metric, "id_accuracy")
        keys += against.mark_thresholds(axes, tables, drawn, "entropy", metric)
        for index, line in enumerate(drawn):
            if (curve := published_curve(tables.only(line.runs))) is not None:
                key = plots.draw_published(axes, index, curve.entropy, curve.accuracy, curve["std"])
                key.set_label(f"{line.label}, published\n(chosen on test loss, ± 1 s.d.)")
                keys.append(key)
        return keys

    return plots.accuracy_figure(lines, _ENTROPY_LABEL, label, draw)


def _critical_entropy(tables: Tables, line: Line) -> str:
    """Describes where the mean test accuracy crosses one half."""
    done = line.runs[line.runs.status == "done"]
    if done.empty:
        return "no critical entropy, as every run diverged."
    found = thresholds.of_line(tables, line, "entropy", "ood_accuracy", 0.5).found
    if isinstance(found, Crossing):
        interval = f"95% interval {found.low:.2f} to {found.high:.2f}"
        return f"critical entropy {found.value:.2f} bits ({interval})."
    if found.needs_runs:
        return f"no critical entropy yet, as the curve {found.reason}."
    above = done.groupby("entropy").ood_accuracy.mean() >= 0.5
    if above.nunique() > 1:
        return "no critical entropy, as the curve crosses one half more than once."
    low, high = above.index[[0, -1]]
    span = f"at {low:g} bits" if low == high else f"from {low:g} to {high:g} bits"
    side = "starts at or above it, and stays there" if above.all() else "is below it"
    return f"the curve does not cross one half: it {side} {span}."
