"""The report's account of what `--augment` learned."""

from collections.abc import Sequence

import pandas as pd

from sgjax.analysis.lines import Line
from sgjax.analysis.section import Section
from sgjax.store.tables import Tables

_MOST_WORDS = 40
_MOST_ROWS = 60


def sections(tables: Tables, lines: Sequence[Line]) -> list[Section]:
    if "word_classes" not in tables.metrics:
        return []
    findings = []
    rows = []
    for line in lines:
        runs = line.runs.dropna(subset="word_classes")
        if empty := (runs.word_classes == 0).sum():
            findings.append(
                f"{line.label}: {empty} of {len(runs)} runs found no words that are safe to swap, "
                "and trained unaugmented."
            )
        counts = runs.get("ood_recreated", pd.Series()).dropna()
        if counts.any():
            span = " to ".join(dict.fromkeys(f"{n:,.0f}" for n in (counts.min(), counts.max())))
            findings.append(
                f"{line.label}: swaps can recreate {span} test inputs. "
                "ood_accuracy_not_recreated covers the others."
            )
        lexicon = tables.rows_of("lexicon", runs).reindex(
            columns=["run_id", "class", "input", "output"]
        )
        lexicon = lexicon.drop_duplicates()
        entries = (lexicon.input.astype(str) + " → " + lexicon.output.astype(str)).groupby(
            [lexicon.run_id, lexicon["class"] > 0, lexicon["class"]]
        )
        listed = (
            entries.agg(_listed)
            .droplevel([0, 2])
            .rename_axis("swappable")
            .reset_index(name="words")
        )
        for (swappable, words), count in listed.value_counts(sort=False).items():
            kind = "a class" if swappable else "aligned only"
            rows.append({"model": line.label, "runs": count, "kind": kind, "words": words})
    text = (
        "Input and output words that occur in the same training examples are aligned. Aligned "
        "words that stand in the same contexts, and whose swaps contradict no training example, "
        "form a class. lexicon.csv has each run's."
    )
    table = pd.DataFrame(rows[:_MOST_ROWS]) if rows else None
    return [Section("What the augmentation learned", text, findings, table=table)]


def _listed(entries: pd.Series) -> str:
    more = len(entries) - _MOST_WORDS
    return ", ".join(entries.iloc[:_MOST_WORDS]) + (f", and {more} more" if more > 0 else "")
