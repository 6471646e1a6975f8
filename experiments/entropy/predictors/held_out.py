"""Judges the committed predictions by the rule in study.flags, and draws them.

python -m experiments.entropy.predictors.held_out
"""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from experiments.entropy.predictors.analysis import HERE, fit
from experiments.entropy.predictors.design import HALF
from sgjax.analysis.plots import line_style, panels, style_axes

LEVEL = 0.99  # 95% over five comparisons.
FITTED = 0.95
TITLES = {
    "shannon": "Shannon entropy",
    "renyi_4": "Rényi entropy, order 4",
    "rare_share": "Share of counterexamples",
    "mutual_information": "Mutual information",
    "log2_distinct_rare": "Distinct counterexamples",
    "mutual_information+log2_distinct_rare": "Distinct counterexamples and mutual information",
}


def read_runs(name: str) -> pd.DataFrame:
    """Each run, with the `row` of points.csv that it trained on."""
    points = pd.read_csv(HERE / "points.csv").reset_index(names="row")
    return points.merge(pd.read_csv(HERE / f"{name}.csv"))


def errors(predicted: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Predicted minus measured accuracy: [distribution, predictor]."""
    measured = runs.groupby("row").ood_accuracy.mean()
    return predicted.loc[measured.index].sub(measured, axis=0)


def root_mean_square(values: np.ndarray, axis: int = 0) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis))


def error_table(error: pd.DataFrame) -> pd.DataFrame:
    """Each predictor's RMS error, with the 95% bootstrap interval over distributions."""
    rng = np.random.default_rng(0)
    resampled = stats.bootstrap([error.to_numpy()], root_mean_square, method="percentile", rng=rng)
    low, high = resampled.confidence_interval
    columns = {"error": root_mean_square(error.to_numpy()), "error_low": low, "error_high": high}
    return pd.DataFrame(columns, error.columns)


def gain_over_entropy(error: pd.DataFrame) -> pd.DataFrame:
    """Shannon's squared error minus each other predictor's, with its paired t interval."""
    gains = (error**2).drop(columns="shannon").rsub(error.shannon**2, axis=0)
    margin = stats.t.ppf((1 + LEVEL) / 2, len(gains) - 1) * gains.sem()
    return pd.DataFrame({"gain": gains.mean(), "gain_margin": margin})


def lower_end(error: pd.DataFrame) -> pd.Series:
    gains = gain_over_entropy(error)
    return gains.gain - gains.gain_margin


def only_fitted(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    return runs[runs.groupby("row")[metric].transform("mean") >= FITTED]


def judge(predicted: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """`lowest_end` is the gain's lower end in the least favourable subset that the rule names."""
    subsets = [runs, only_fitted(runs, "train_accuracy")]
    subsets += [runs[runs[unit] != one] for unit in ("row", "seed") for one in runs[unit].unique()]
    lowest = pd.DataFrame(lower_end(errors(predicted, own)) for own in subsets).min()
    error = errors(predicted, runs)
    table = error_table(error).join(gain_over_entropy(error))
    table["lowest_end"] = lowest
    table["beats_entropy"] = table.lowest_end > 0
    return table


def leave_one_out(statistics: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Predicts each distribution of these runs from a curve fitted to the others."""
    measured = runs.groupby("row").ood_accuracy.mean()

    def without_each(names: list[str]) -> dict[int, float]:
        return {row: fit(statistics[names], measured.drop(row))[row] for row in measured.index}

    predicted = pd.DataFrame({name: without_each(name.split("+")) for name in TITLES})
    return predicted.assign(constant=(measured.sum() - measured) / (len(measured) - 1))


def draw(predicted: pd.DataFrame, runs: pd.DataFrame, verdicts: pd.DataFrame) -> Figure:
    accuracy = runs.groupby("row").ood_accuracy
    measured = accuracy.mean()
    margin = stats.t.ppf(0.975, accuracy.size() - 1) * accuracy.sem()
    held_out = measured.index >= HALF
    figure = panels(3, 3)
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    for axes, (name, title) in zip(grid.flat, TITLES.items(), strict=True):
        axes.plot([0, 1], [0, 1], color="0.8", linewidth=1, zorder=0)
        fitted = axes.scatter(
            predicted[name][~held_out],
            measured[~held_out],
            12,
            facecolors="none",
            edgecolors="0.6",
            label="Fitted half",
        )
        tested = axes.errorbar(
            predicted[name][held_out],
            measured[held_out],
            margin[held_out],
            linestyle="none",
            markersize=3.5,
            elinewidth=0.7,
            label="Held-out half",
            **line_style(0),
        )
        error = "error {error:.2f} ({error_low:.2f} to {error_high:.2f})"
        lines = [*textwrap.wrap(title, 26), error.format(**verdicts.loc[name])]
        axes.set_title("\n".join(lines), fontsize="small")
        axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), aspect="equal")
        style_axes(axes)
    figure.supxlabel("Predicted accuracy", fontsize="medium")
    figure.supylabel("Measured accuracy", fontsize="medium")
    figure.legend(handles=[fitted, tested], loc="outside upper center", ncols=2, frameon=False)
    return figure


def main() -> None:
    predicted = pd.read_csv(HERE / "predictions.csv")[list(TITLES)]
    statistics = pd.read_csv(HERE / "statistics.csv")
    runs = read_runs("results")
    # A baseline, which was not among the committed predictions.
    predicted["constant"] = runs[runs.row < HALF].ood_accuracy.mean()
    tables = {"held_out": judge(predicted, runs[runs.row >= HALF])}
    refitted = {
        "paper_size": read_runs("paper_size"),
        "cnn": read_runs("cnn"),
        # These subsets were chosen after the results were in, so they have no verdict.
        "learned_in_distribution": only_fitted(runs, "id_accuracy"),
        "not_repeated": runs[runs["generator.repeats"] == 1],
    }
    for name, own in refitted.items():
        tables[name] = error_table(errors(leave_one_out(statistics, own), own))
    table = pd.concat(tables, names=["runs", "predictor"]).round(4)
    table.to_csv(HERE / "errors.csv")
    print(table.to_string())
    draw(predicted, runs, tables["held_out"]).savefig(HERE / "predicted_vs_measured.png", dpi=200)


if __name__ == "__main__":
    main()
