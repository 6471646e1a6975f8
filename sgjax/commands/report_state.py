"""What a directory remembers of how its report was asked for, in `report.json`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import pandas as pd
from etils import epath

from sgjax import files
from sgjax.analysis import compare
from sgjax.analysis.compare import Extras
from sgjax.analysis.lines import show_value
from sgjax.analysis.section import Section
from sgjax.config.values import parse_flag
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.store import migrations
from sgjax.store.records import strict_json
from sgjax.store.tables import LATEST, Tables, write_csv

_OPTIONS = tuple(field.name for field in dataclasses.fields(Extras))
_PARTS = (*_OPTIONS, "tuning", "search")
FLAG_HELP = {
    **compare.FLAG_HELP,
    "forget": f"Later reports keep these until this clears them: {', '.join(_PARTS)}, or all.",
}


@dataclasses.dataclass(frozen=True)
class ReportFlags:
    """Those of one command: the `options` that it sets, and the parts that it clears."""

    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    forget: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Parses the report's flags. An empty value clears an option, as --notensorboard does."""
        options = {name: value for name, value in given.items() if value is not None}
        forget = parse_flag("forget", tuple, options.pop("forget", ()))
        if unknown := set(forget) - {*_PARTS, "all"}:
            name = min(unknown)
            raise UsageError(
                f"--forget={shown(name)} is no part of a report.{did_you_mean(name, _PARTS)} "
                f"Choose from: {', '.join(_PARTS)}, all."
            )
        emptied = {name for name, value in options.items() if value is False or value == ""}
        options = {name: value for name, value in options.items() if name not in emptied}
        if "level" in options:
            options["level"] = parse_flag("level", float, options["level"])
        return cls(options, frozenset(_PARTS if "all" in forget else {*forget, *emptied}))

    @property
    def extras(self) -> Extras:
        return Extras(**self.options)

    def without(self, name: str) -> Self:
        return dataclasses.replace(
            self, options={k: v for k, v in self.options.items() if k != name}
        )


@dataclasses.dataclass(frozen=True)
class ReportState:
    """All of it is plain JSON.

    Attributes:
        options: The fields of Extras that flags have set.
        tuning: The rows of tuning.csv.
        search: For each search, its `question`, its `verdict` and the `run_ids` behind that.
    """

    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    tuning: Sequence[Mapping[str, Any]] = ()
    search: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, directory: epath.Path) -> "ReportState":
        if not (path := directory / "report.json").exists():
            return cls(**migrations.report(directory))
        remedy = "Restore it from a copy, or move it out of the sweep and give the flags again."
        return files.read_json(path, remedy, lambda stored: cls(**stored))

    def write(self, directory: epath.Path) -> None:
        if (
            self != ReportState()
            or (directory / "report.json").exists()
            or migrations.report(directory)
        ):
            files.write_json(directory / "report.json", strict_json(vars(self)))
        if self.tuning:
            write_csv(directory / "tuning.csv", self._trials())
        else:
            for name in ("tuning.csv", "tables/tuning.tex"):
                (directory / name).unlink(missing_ok=True)

    def forgetting(self, parts: frozenset[str]) -> "ReportState":
        options = {name: value for name, value in self.options.items() if name not in parts}
        cleared = {name: getattr(ReportState(), name) for name in parts - {*_OPTIONS}}
        return dataclasses.replace(self, options=options, **cleared)

    def __or__(self, later: "ReportState") -> "ReportState":
        """Merges in a later state. A model keeps its trials until it is tuned again."""
        tuned = {row["model"] for row in later.tuning}
        trials = [*(row for row in self.tuning if row["model"] not in tuned), *later.tuning]
        options = dict(self.options)
        if later.options.get("metric", options.get("metric")) != options.get("metric"):
            options.pop("level", None)  # It was a level of the other metric.
        options |= later.options
        search = {**self.search, **later.search}
        return ReportState(options, trials or (), search)

    def extras(
        self, flags: ReportFlags, tables: Tables, headline: Sequence[str]
    ) -> tuple[Extras, list[str]]:
        """Combines the flags with earlier options, and warns of those the runs no longer allow."""
        extras = flags.extras
        warnings = []
        for name in (n for n in _OPTIONS if n in self.options and n not in flags.options):
            wanted = dataclasses.replace(extras, **{name: self.options[name]})
            try:
                wanted.check(tables)
                wanted.metric_in(tables, headline)
                if wanted.select_by and wanted.baseline:
                    compare.compare(tables, [], wanted)
                extras = wanted
            except UsageError as error:
                warnings.append(
                    f"An earlier --{name} is left out: {error} --forget={name} clears it."
                )
        return extras, warnings

    def sections(self, tables: Tables, fresh: Sequence[str] = ()) -> list[Section]:
        """Returns the tuning's and the searches' sections.

        Searches not in `fresh` are earlier ones.
        """
        results = tables.results
        said = []
        labels = results[[name for name in tables.versions if name.endswith("_version")]]
        outdated = set(results.run_id[~labels.isin([LATEST, "built-in"]).all(axis=1)])
        for name, search in self.search.items():
            if name not in fresh:
                heading = f"An earlier command searched {search['question']}"
                if outdated.intersection(search["run_ids"]):
                    heading += ", on an earlier version of the code or data"
                said.append(f"{heading}:")
            said += search["verdict"]
        searches = Section("The search", findings=said)
        return [self._tuning(), searches] if self.tuning else [searches]

    def _trials(self) -> pd.DataFrame:
        table = pd.DataFrame(self.tuning)
        first = dict.fromkeys(name for row in self.tuning for name in _before_rung(row))
        return table[[*first, *table.columns.drop([*first, "outcome"]), "outcome"]]

    def _tuning(self) -> Section:
        table = self._trials()
        metrics = list(table.loc[:, "runs":"outcome"].columns[1:-1])
        text = (
            f"Each model's trials, by their mean {' or '.join(metrics)} on seeds that no run above "
            "has. Each rung keeps the better half, for twice the steps and one more seed."
        )
        said = [
            f"Every trial of {row['model']} diverged, so it is not tuned."
            if all(pd.isna(row.get(name)) for name in metrics)
            else f"Tuned, {row['model']}: "
            f"{', '.join(f'{name}={show_value(row[name])}' for name in _before_rung(row)[1:])}. "
            "It was the best of its trials on at most three seeds, so its lead is not settled."
            for row in self.tuning
            if row["outcome"] == "chosen"
        ]
        brief = table.round(dict.fromkeys(metrics, 5)).map(show_value)
        return Section("Tuning", text, said, table=brief, table_name="tuning")


def _before_rung(row: Mapping[str, Any]) -> list[str]:
    """The model, and the settings that were tuned."""
    return list(row)[: list(row).index("rung")]
