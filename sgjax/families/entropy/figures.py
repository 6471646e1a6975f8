"""The entropy family's figures and findings."""

import pandas as pd
from matplotlib.figure import Figure

from sgjax.analysis import plots
from sgjax.analysis.lines import Line, split_lines
from sgjax.analysis.section import Section
from sgjax.analysis.statistics import crossing
from sgjax.families.entropy.mistakes import SAMPLE_SIZE
from sgjax.families.entropy.presets import preset
from sgjax.families.entropy.published import published_curve
from sgjax.families.entropy.settings import EntropySettings
from sgjax.tables import Tables

_ENTROPY_LABEL = "Entropy of the free slot's verbs (bits)"


def present(tables: Tables) -> list[Section]:
    lines = split_lines(tables, "entropy", _without_level_defaults(tables.results))
    return [
        Section(
            "At the last step",
            "Exact match on the test commands, which have the held-out verb in the slot "
            "from which it was barred in training. Dots are seeds, the line is their mean and the "
            "bars are its 95% interval. The dotted line is in-distribution accuracy: where that "
            "is low, the model has not learned the task, and its test score says little.",
            findings=[f"{line.label}: {_critical_entropy(line)}" for line in lines],
            figure_name="accuracy_vs_entropy",
            figure=_accuracy_figure(lines, "ood_accuracy", "Exact match on the test set"),
        ),
        Section(
            "With the step chosen on the test set",
            "The authors keep the epoch with the lowest test loss, and this figure does the same "
            "with our evaluations. That can flatter a model: use it only to compare with them.",
            figure_name="accuracy_vs_entropy_test_selected",
            figure=_accuracy_figure(
                lines, "ood_accuracy_test_selected", "Exact match at the lowest test loss"
            ),
        ),
        Section(
            "During training",
            "Means over seeds at each evaluation.",
            figure_name="learning_curves",
            figure=plots.learning_curves(
                lines,
                tables.details["curves"],
                by="entropy",
                by_label="Entropy (bits)",
                metrics={"id_accuracy": "In-distribution match", "ood_accuracy": "Test match"},
            ),
        ),
        *_mistakes(tables, lines),
    ]


def _without_level_defaults(results: pd.DataFrame) -> pd.DataFrame:
    """Blanks the size and schedule that a horizontal level brings, so that levels form one line."""
    shown = results.astype(dict.fromkeys(["train_size", "steps", "evaluations"], float))
    for (model, level), runs in results[results.scaling == "horizontal"].groupby(
        ["model", "entropy"]
    ):
        own = preset("paper", EntropySettings(model=model, scaling="horizontal", entropy=level))
        shown.loc[runs.index[runs.train_size == own["train_size"]], "train_size"] = None
        on_schedule = runs.steps == own["steps"]
        shown.loc[runs.index[on_schedule], "steps"] = None
        every_epoch = on_schedule & (runs.evaluations == own["evaluations"])
        shown.loc[runs.index[every_epoch], "evaluations"] = None
    return shown


def _mistakes(tables: Tables, lines: list[Line]) -> list[Section]:
    """For each line and level, how often the error is the barred verb, and a middling example."""
    errors = tables.details.get("errors", pd.DataFrame())
    rows = []
    for line in [] if errors.empty else lines:
        for level, runs in line.runs.groupby("entropy"):
            own = errors[errors.run_id.isin(runs.run_id)]
            if not own.empty:
                example = own.sort_values("expected", key=lambda text: text.str.len()).iloc[
                    len(own) // 2
                ]
                share = f"{runs.barred_verb_error_share.mean():.0%}"
                condition = {"model": line.label, "entropy": f"{level:g}", "wrong verb": share}
                rows.append({**condition, **example[["command", "expected", "output"]]})
    text = (
        f"Each run decodes the same {SAMPLE_SIZE} test commands. The column 'wrong verb' is the "
        "share of its errors in which the barred slot has another verb and all else is right, "
        "averaged over the seeds that erred. errors.csv has more examples."
    )
    return [Section("Mistakes", text, table=pd.DataFrame(rows))] if rows else []


def _accuracy_figure(lines: list[Line], metric: str, label: str) -> Figure:
    figure, axes = plots.accuracy_axes(_ENTROPY_LABEL, label)
    keys = plots.draw_lines(axes, lines, "entropy", metric, reference="id_accuracy")
    for index, line in enumerate(lines):
        if (curve := published_curve(line.runs)) is not None:
            keys.append(
                plots.draw_published(axes, index, curve.entropy, curve.accuracy, curve["std"])
            )
            keys[-1].set_label(f"{line.label}, published\n(chosen on test loss, ± 1 s.d.)")
    plots.add_legend(axes, keys)
    return figure


def _critical_entropy(line: Line) -> str:
    """Where the mean test accuracy first reaches one half, in words."""
    done = line.runs[line.runs.status == "done"]
    if done.empty:
        return "no critical entropy, as every run diverged."
    means = done.groupby("entropy").ood_accuracy.mean()
    found = crossing(means, 0.5)
    if found is None:
        low, high = means.index[[0, -1]]
        span = f"at {low:g} bits" if low == high else f"from {low:g} to {high:g} bits"
        side = "is below it" if means.max() < 0.5 else "starts at or above it"
        return f"the curve does not cross one half: it {side} {span}."
    return (
        f"critical entropy {found.at:.2f} bits "
        f"(the mean crosses one half between the levels {found.before:g} and {found.after:g})."
    )
