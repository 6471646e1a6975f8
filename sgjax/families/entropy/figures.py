"""The entropy family's figures and findings."""

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from sgjax.analysis import lexicons, plots
from sgjax.analysis.lines import Line, split_lines
from sgjax.analysis.section import Section
from sgjax.analysis.statistics import crossing
from sgjax.families.entropy.mistakes import SAMPLE_SIZE
from sgjax.families.entropy.presets import preset
from sgjax.families.entropy.published import published_curve
from sgjax.families.entropy.settings import EntropySettings
from sgjax.seq2seq.architectures import MODELS
from sgjax.tables import Tables

_ENTROPY_LABEL = "Entropy of the free slot (bits)"


def present(tables: Tables) -> list[Section]:
    lines = split_lines(tables, "entropy", _without_level_defaults(tables.results))
    return [
        Section(
            "At the last step",
            "Exact match on the test commands, which have the held-out value in the slot "
            "from which it was barred in training. Dots are seeds, the line is their mean and the "
            "bars are its 95% interval. The dotted line is in-distribution accuracy: where that "
            "is low, the model has not learned the task, and its test score says little.",
            findings=[f"{line.label}: {_critical_entropy(line)}" for line in lines],
            figure_name="accuracy_vs_entropy",
            figure=_accuracy_figure(lines, "ood_accuracy", "Exact match on the test set"),
        ),
        *_other_axes(tables, lines),
        *lexicons.sections(tables, lines),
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


def _other_axes(tables: Tables, lines: list[Line]) -> list[Section]:
    """The same curves against what else might explain them, where the sweep can tell."""
    varying, sections = set(tables.varying()), []

    def against(x: str, label: str, title: str, lines: list[Line], findings: list[str]) -> None:
        figure, axes = plots.accuracy_axes(label, "Exact match on the test set")
        plots.add_legend(axes, plots.draw_lines(axes, lines, x, "ood_accuracy", "id_accuracy"))
        text = "If the lines lie closer together here than above, this explains more than bits do."
        sections.append(Section(title, text, findings, f"accuracy_vs_{x}", figure))

    if varying & {"scaling", "train_size"} and "rare_examples" in tables.metrics:
        label = "Training commands with another value in the free slot"
        known = [Line(line.label, line.runs.dropna(subset="rare_examples")) for line in lines]
        against("rare_examples", label, "Against the number of rare examples", known, [])
    if varying & {"num_verbs", "constituent"}:
        shares = [Line(n, runs.assign(entropy_share=_entropy_share(runs))) for n, runs in lines]
        sizes_differ = "train_size" in varying and "horizontal" not in set(tables.results.scaling)
        caution = ["These lines differ in train_size too. Give one --train_size to compare them."]
        label, title = "Entropy as a share of its maximum", "Against the share of the maximum"
        against("entropy_share", label, title, shares, caution if sizes_differ else [])
    return sections


def _entropy_share(runs: pd.DataFrame) -> pd.Series:
    first = runs.iloc[0]
    design = EntropySettings(num_verbs=int(first.num_verbs), constituent=first.constituent).design
    return (runs.entropy / design.scaling.uniform_levels[-1]).round(2)


def _without_level_defaults(results: pd.DataFrame) -> pd.DataFrame:
    """Blanks the size and schedule that a horizontal level brings, so that levels form one line."""
    shown = results.astype(dict.fromkeys(["train_size", "steps", "evaluations"], float))
    keys = ["model", "entropy", "num_verbs", "constituent"]
    for values, runs in results[results.scaling == "horizontal"].groupby(keys):
        condition = dict(zip(keys, values, strict=True))
        if condition["model"] not in MODELS:  # A report must not import what its files name.
            condition["model"] = "cnn"
        own = preset("paper", EntropySettings(scaling="horizontal", **condition))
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
                rows.append({**condition, **example[["input", "expected", "output"]]})
    text = (
        f"Each run decodes the same {SAMPLE_SIZE} test commands. The column 'wrong verb' is the "
        "share of its errors in which the barred slot has another verb and all else is right, "
        "averaged over the seeds that erred. errors.csv has more examples."
    )
    return [Section("Mistakes", text, table=pd.DataFrame(rows))] if rows else []


def _accuracy_figure(lines: list[Line], metric: str, label: str) -> Figure:
    figure, panels = plots.accuracy_panels(lines, _ENTROPY_LABEL, label)
    together = len(panels) == 1
    keys: dict[object, Artist] = {}  # By label, so that panels share their keys.
    for axes, own in panels:
        drawn = plots.draw_lines(axes, own, "entropy", metric, reference="id_accuracy")
        keys |= {key.get_label(): key for key in drawn[0 if together else 1 :]}
        for index, line in enumerate(own):
            if (curve := published_curve(line.runs)) is not None:
                key = plots.draw_published(axes, index, curve.entropy, curve.accuracy, curve["std"])
                name = f"{line.label}, published" if together else "published"
                key.set_label(f"{name}\n(chosen on test loss, ± 1 s.d.)")
                keys[key.get_label()] = key
    plots.add_legend(panels[0][0] if together else figure, list(keys.values()))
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
