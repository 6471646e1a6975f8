"""What the evidence-masking report says in words and tables."""

from collections.abc import Sequence

import pandas as pd

from sgjax.analysis.lines import Line, show_value
from sgjax.analysis.section import Section
from sgjax.families.masking import gates
from sgjax.families.masking.gates import DEPTHS
from sgjax.store.tables import Tables

_STRATA = ("", "map_seen_", "map_novel_", "novel_bank_")
_LEVELS = ("train_accuracy", "accuracy_depth1", "accuracy_depth2", "accuracy_depth3")
_CHANGES = ("cut_accuracy_depth3", "crossed_train_accuracy", "crossed_accuracy_depth3")


def caveats(runs: pd.DataFrame, studies: Sequence[Line]) -> list[str]:
    notes = ["This is no replication: the base and the sentences are not the author's."]
    if runs.test_size.notna().any():
        notes.append("Scaled down: --test_size cuts the test banks.")
    for arm, societies in runs.groupby("arm"):
        if count := (societies.train_accuracy < gates.FITTED).sum():
            notes.append(
                f"{arm}: {count} of {len(societies)} societies underfit, with train_accuracy under "
                f"{gates.FITTED}. They are kept."
            )
    hashes = (twins.reindex(columns=["data_seed", "stream_hash"]) for _, twins in studies)
    if any((study.groupby("data_seed").stream_hash.nunique() > 1).any() for study in hashes):
        notes.append("Some twins did not see the same examples: their stream_hash differs.")
    return notes


def sections(studies: Sequence[Line], arms: Sequence[Line]) -> list[Section]:
    said = []
    leads = []
    verdicts = []
    for label, runs in studies:
        for (first, second), battery in (
            gates.CONTRASTS | dict.fromkeys(gates.COMPARATORS)
        ).items():
            if (pairs := gates.twins(runs, first, second)).empty:
                continue
            name = f"{first} over {second}"
            if len(studies) > 1:
                name += f" ({label})"
            leads += [_advantages(name, pairs, stratum) for stratum in _STRATA]
            verdict = (
                f"With {len(pairs)} of {gates.FEWEST_PAIRS} pairs this is a pilot: no verdict."
            )
            if battery is None:
                verdict = "The author sets no gates for it."
            elif len(pairs) >= gates.FEWEST_PAIRS:
                judged = gates.judge(pairs, battery)
                verdict = f"{judged.passed.sum()} of {len(judged)} gates pass, so the battery "
                verdict += "passes." if judged.passed.all() else "fails."
                shown = judged.round(4).map(show_value).assign(contrast=name)
                verdicts.append(shown[["contrast", *judged.columns]])
            # No gate asks whether the second arm fits, so a passed battery could hide that.
            if underfit := (pairs.train_accuracy_twin < gates.FITTED).sum():
                verdict += (
                    f" {underfit} of the {len(pairs)} {second} societies underfit, so a lead may "
                    "be one of training and not of generalization."
                )
            medians = (gates.advantage(pairs, f"accuracy_depth{d}").median() for d in DEPTHS)
            both = " and ".join(f"{median:+.3f}" for median in medians)
            said.append(f"{name}: the median advantage is {both} at depths 2 and 3. {verdict}")
    return [
        Section(
            "Paired advantage",
            "Medians over the pairs, with the lowest and the highest. A "
            "program is map-novel if no training pair or triple computes its map. The novel bank "
            "is a larger set of such programs.",
            said,
            table=pd.DataFrame(leads) if leads else None,
        ),
        Section(
            "Gates",
            "The author's, sealed before training. All must pass.",
            table=pd.concat(verdicts) if verdicts else None,
        ),
        Section(
            "Cut communication and mask crossover",
            "Medians over the societies. Cut, every cell gets no packet. Crossed, it reads under "
            f"the other mask; a society is mask-native if that costs it {gates.NATIVE_COST} on "
            "training programs.",
            [
                _markers(line)
                for line in arms
                if "marker_intact_accuracy" in line.runs.dropna(axis=1, how="all")
            ],
            table=pd.DataFrame(map(_medians, arms)),
            table_name="arms",
        ),
    ]


def audited(tables: Tables, arms: Sequence[Line]) -> list[str]:
    said = []
    for label, runs in arms:
        if len(edges := tables.rows_of("interventions", runs)):
            passed = edges.groupby("run_id").passed.all().sum()
            said.append(f"{label}: {passed} of {len(runs)} pass every gate of the packet audit.")
    return said


def _advantages(name: str, pairs: pd.DataFrame, stratum: str) -> dict[str, object]:
    row: dict[str, object] = {"contrast": name, "programs": stratum.rstrip("_") or "test"}
    for depth in DEPTHS:
        metric = f"{stratum}accuracy_depth{depth}"
        text = "-"
        if metric in pairs:
            leads = gates.advantage(pairs, metric).dropna()
            text = f"{leads.median():+.3f}"
            if len(leads) > 1:
                text += f" ({leads.min():+.2f} to {leads.max():+.2f})"
        row[f"depth {depth}"] = text
    return row


def _medians(line: Line) -> dict[str, object]:
    runs = line.runs
    native = (runs.train_accuracy - runs.crossed_train_accuracy >= gates.NATIVE_COST).sum()
    medians = {name: f"{runs[name].median():.3f}" for name in (*_LEVELS, *_CHANGES)}
    return {"arm": line.label, **medians, "mask-native": f"{native} of {len(runs)}"}


def _markers(line: Line) -> str:
    scores = line.runs[["marker_intact_accuracy", "marker_followed_accuracy"]]
    passed = (scores >= gates.MARKER_FLOOR).all(axis=1).sum()
    return f"{line.label}: {passed} of {len(scores)} follow the markers when these are reassigned."
