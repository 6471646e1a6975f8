"""The figures and findings of a sweep over users' files."""

import pandas as pd

from sgjax.analysis import lexicons, overview
from sgjax.analysis.lines import Line, split_lines
from sgjax.analysis.section import Section
from sgjax.analysis.statistics import estimates, summarise
from sgjax.tables import Tables

_LEARNED = 0.9


def present(tables: Tables) -> list[Section]:
    lines = split_lines(tables)
    accuracies = [m for m in tables.metrics if "accuracy" in m and "test_selected" not in m]
    if not accuracies:
        return []
    sections = [
        overview.side_by_side(tables, accuracies),
        Section("Before you read the test score", findings=_cautions(tables, lines)),
        *lexicons.sections(tables, lines),
    ]
    if "categories" in tables.details:
        sections.append(_categories(_by_line(tables, "categories", lines)))
    sections.append(overview.during_training(tables, [m for m in accuracies if "[" not in m]))
    errors = _by_line(tables, "errors", lines)
    if not errors.empty:
        examples = errors.groupby("line", sort=False).head(3).rename(columns={"line": "model"})
        text = "Greedy outputs on test examples. errors.csv has up to five of each run."
        sections.append(
            Section("Mistakes", text, table=examples[["model", "input", "expected", "output"]])
        )
    return sections


def _by_line(tables: Tables, detail: str, lines: list[Line]) -> pd.DataFrame:
    return pd.concat(tables.rows_of(detail, runs).assign(line=label) for label, runs in lines)


def _cautions(tables: Tables, lines: list[Line]) -> list[str]:
    done = tables.results[tables.results.status == "done"]
    cautions = [
        f"{row.ood_unseen_word_examples:,.0f} of the {row.ood_examples:,.0f} examples of "
        f"{row.test} need an output word that no training output has. They count as wrong."
        for row in done.drop_duplicates("data_digest").itertuples()
        if row.ood_unseen_word_examples
    ]
    versions = tables.results.groupby(["train", "test"]).data_digest.nunique()
    cautions += [
        f"{train} and {test} gave {count} different sets of examples, after an edit or with other "
        "flags. data_digest keeps their runs apart."
        for (train, test), count in versions[versions > 1].items()
    ]
    return cautions + [
        f"{line.label}: id_accuracy is only {mean:.2f}. Raise --steps or --width."
        for line in lines
        if (mean := line.runs.id_accuracy.mean()) < _LEARNED
    ]


def _categories(scores: pd.DataFrame) -> Section:
    scores = scores.rename(columns={"line": "model"}).assign(status="done")
    by = ["category", "examples", "model"]
    return Section(
        "By category",
        "Exact match on the test examples of each category. categories.csv has every run.",
        figure_name="accuracy_by_category",
        figure=overview.dot_plot(scores.rename(columns={"category": "row", "model": "series"})),
        table=estimates(summarise(scores, by, ["accuracy"]), by, ["accuracy"]),
        table_name="categories",
    )
