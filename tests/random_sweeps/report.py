"""What summary.csv and report.html must say, from the runs that the oracle has confirmed."""

import collections
import dataclasses
import html
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from scipy import stats

from tests.random_sweeps.observing import Row
from tests.random_sweeps.oracle import ROUNDING, Number, Oracle, differences, number, shown

_NO_TESTS = ("id", "ood_dev")
_LEARNED = 0.9


@dataclasses.dataclass
class Section:
    rows: list[Row]
    figure: Any


@dataclasses.dataclass
class Condition:
    """`rows` are of results.csv. A run that diverged has no oracle."""

    rows: list[Row]
    oracles: list[Oracle]

    def scores(self, metric: str) -> list[float]:
        return [float(row[metric]) for row in self.rows if row.get(metric)]

    def mean(self, metric: str) -> Number:
        scores = self.scores(metric)
        return statistics.fmean(scores) if scores else None


def faults(
    page: str,
    figures: Sequence[Any],
    results: Sequence[Row],
    summary: Sequence[Row],
    oracles: Mapping[str, Oracle],
) -> list[str]:
    """`figures` are those of the page, in its order."""
    sections = _sections(page, figures)
    settings = list(summary[0])[: list(summary[0]).index("count")]
    conditions = []
    for row in summary:
        rows = [run for run in results if all(run[name] == row[name] for name in settings)]
        own = [oracles[run["run_id"]] for run in rows if run["status"] == "done"]
        conditions.append(Condition(rows, own))
    assert sum(len(own.rows) for own in conditions) == len(results), "summary.csv lacks runs."
    for condition in conditions:
        seeds = [row["seed"] for row in condition.rows]
        assert len(set(seeds)) == len(seeds), "summary.csv averages unlike conditions."
    brief, every_run = _tables(page[page.index("<h2>Results</h2>") :])[:2]
    lines = _lines(brief, every_run, conditions)
    found = []
    for row, condition in zip(summary, conditions, strict=True):
        found += _summary_faults(row, condition)
    found += _results_faults(brief, every_run, lines, results)
    found += _attribute_faults(sections, lines)
    found += _category_faults(sections, lines)
    found += _mistake_faults(sections, lines)
    warnings = list(map(html.unescape, re.findall('<p class="warning">(.*?)</p>', page, re.S)))
    found += _warning_faults(warnings, conditions, results)
    return found


# Reading the page


def _tables(text: str) -> list[list[Row]]:
    tables = []
    for table in re.findall("<table>(.*?)</table>", text, re.S):
        names, *rows = (
            list(map(html.unescape, re.findall("<t[hd]>(.*?)</t[hd]>", row, re.S)))
            for row in re.findall("<tr>(.*?)</tr>", table, re.S)
        )
        tables.append([dict(zip(names, row, strict=True)) for row in rows])
    return tables


def _sections(page: str, figures: Sequence[Any]) -> dict[str, Section]:
    assert page.count("<img ") == len(figures)
    remaining = iter(figures)
    sections = {}
    for part in page.split("<h2>")[1:]:
        title, _, body = part.partition("</h2>")
        tables = _tables(body)
        figure = next(remaining) if "<img " in body else None
        sections[html.unescape(title)] = Section(tables[0] if tables else [], figure)
    return sections


def _names(brief: Sequence[Row]) -> list[str]:
    """The settings that name a condition."""
    return list(brief[0])[: list(brief[0]).index("seeds")]


def _label(row: Row, names: Sequence[str]) -> str:
    parts = [row[name] if name == "model" else f"{name}={row[name]}" for name in names]
    return _plain(", ".join(parts))


def _plain(label: str) -> str:
    """A label may leave out a setting that its model lacks."""
    return re.sub(r", [\w.]+=auto\b", "", label)


def _lines(
    brief: Sequence[Row], every_run: Sequence[Row], conditions: Sequence[Condition]
) -> dict[str, Condition]:
    labels = {row["run_id"]: _label(row, _names(brief)) for row in every_run}
    lines = {labels[condition.rows[0]["run_id"]]: condition for condition in conditions}
    assert len(lines) == len(conditions) == len(brief), f"Conditions share a name: {list(lines)}"
    return lines


# Means and intervals


def _interval(scores: Sequence[float], low: float, high: float) -> tuple[Number, Number]:
    if len(set(scores)) < 2:
        return None, None
    mean, count = statistics.fmean(scores), len(scores)
    half = stats.t.ppf(0.975, count - 1) * statistics.stdev(scores) / math.sqrt(count)
    return max(low, mean - half), min(high, mean + half)


def _is_printed(text: str, value: float) -> bool:
    """Whether the text is the value, to as many digits as it has."""
    digits = len(text.partition(".")[2])
    return abs(float(text) - value) <= 0.5 * 10**-digits + ROUNDING * max(1, abs(value))


def _estimate_faults(
    where: str, cell: str, scores: Sequence[float], limits: tuple[float, float] = (0, 1)
) -> Iterator[str]:
    """A cell is a mean, then its interval if it has one, then perhaps of how many seeds."""
    wanted = []
    if scores:
        ends = [end for end in _interval(scores, *limits) if end is not None]
        wanted = [statistics.fmean(scores), *ends]
    printed = re.findall(r"-?\d+\.\d+", cell)
    if scores and max(scores) - min(scores) < ROUNDING:  # They may differ in their last bits.
        printed, wanted = printed[:1], wanted[:1]
    if len(printed) != len(wanted) or not all(map(_is_printed, printed, wanted)):
        yield f"{where} is {cell}, and should be {wanted}"


def _summary_faults(row: Row, condition: Condition) -> Iterator[str]:
    diverged = len(condition.rows) - len(condition.oracles)
    wanted: dict[str, Number] = {"count": len(condition.oracles), "diverged": diverged}
    for metric in (name.removesuffix("_mean") for name in row if name.endswith("_mean")):
        scores = condition.scores(metric)
        wanted[f"{metric}_count"] = len(scores)
        wanted[f"{metric}_mean"] = condition.mean(metric)
        wanted[f"{metric}_std"] = statistics.stdev(scores) if len(scores) > 1 else None
        if "_accuracy" in metric or "_chance" in metric:
            wanted[f"{metric}_ci_low"], wanted[f"{metric}_ci_high"] = _interval(scores, 0, 1)
    return differences("summary.csv", row, wanted)


def _results_faults(
    brief: Sequence[Row],
    every_run: Sequence[Row],
    lines: Mapping[str, Condition],
    results: Sequence[Row],
) -> Iterator[str]:
    names = _names(brief)
    for row in brief:
        label = _label(row, names)
        condition = lines[label]
        if int(row["seeds"]) != len(condition.oracles):
            yield f"Results, {label}: {row['seeds']} seeds"
        needed = ["train_accuracy", "id_accuracy", "ood_accuracy", "ood_chance"]
        if condition.mean("ood_in_train"):
            needed.append("ood_accuracy_unseen")
        for metric in (name for name in needed if name not in row and condition.scores(name)):
            yield f"Results lacks {metric}"
        for metric in (name for name in row if name in results[0] and name not in names):
            scores = condition.scores(metric)
            yield from _estimate_faults(f"Results, {label}: {metric}", row[metric], scores)
    by_name = {row["run_id"]: row for row in results}
    for row in every_run:
        run = by_name[row["run_id"]]
        for metric in list(row)[list(row).index("status") + 1 :]:
            value = number(run[metric])
            if not (row[metric] == "-" if value is None else _is_printed(row[metric], value)):
                yield f"Every run, {row['run_id']}: {metric} is {row[metric]}, and not {value}"


# Attributes


def _test_line(oracle: Oracle, attribute: str) -> dict[Any, tuple[float, float]]:
    """The accuracy and the chance at each value, over the test examples that training lacks."""
    parts = collections.defaultdict(list)
    is_text = _is_text(oracle, attribute)
    for split in (split for split in oracle.run.splits if split not in _NO_TESTS):
        for (name, value), examples in oracle.by_value(split).items():
            if name == attribute and (unseen := oracle.unseen(examples)):
                accuracy = oracle.accuracy(unseen, oracle.outputs[split])
                scores = len(unseen), accuracy, oracle.chance(unseen, split)
                parts[shown(value) if is_text else value].append(scores)
    line = {}
    for value, own in parts.items():
        counts, accuracies, chances = zip(*own, strict=True)
        line[value] = statistics.fmean(accuracies, counts), statistics.fmean(chances, counts)
    return line


def _values(oracle: Oracle, attribute: str) -> set[Any]:
    """Those of the evaluated examples."""
    keys = (key for split in oracle.run.splits for key in oracle.by_value(split))
    return {value for name, value in keys if name == attribute}


def _is_text(oracle: Oracle, attribute: str) -> bool:
    trained = (value for name, value in oracle.trained_values() if name == attribute)
    return any(isinstance(value, str) for value in (*trained, *_values(oracle, attribute)))


def _reach(oracle: Oracle, attribute: str) -> dict[str, float] | None:
    trained = [value for name, value in oracle.trained_values() if name == attribute]
    if not trained:
        return None
    reach = {"trained_to": max(trained), "holds_to": max(trained), "never_falls": True}
    for value, (accuracy, chance) in sorted(_test_line(oracle, attribute).items()):
        if value <= reach["trained_to"]:
            continue
        if accuracy < chance + 0.5 * (1 - chance) - ROUNDING:
            reach["never_falls"] = False
        if chance < 1 - ROUNDING:
            reach["tested_to"] = value
            if reach["never_falls"]:
                reach["holds_to"] = value
    return reach if "tested_to" in reach else None


def _attribute_faults(
    sections: Mapping[str, Section], lines: Mapping[str, Condition]
) -> Iterator[str]:
    oracles = [oracle for condition in lines.values() for oracle in condition.oracles]
    rows = [row for oracle in oracles for row in oracle.tables["by_attribute"]]
    attributes = {row["attribute"] for row in rows}
    drawn = {name for name in attributes if f"Against {name}" in sections}

    def scores(attribute: str) -> list[tuple[str, str]]:
        return [(row["count"], row["accuracy"]) for row in rows if row["attribute"] == attribute]

    for attribute in attributes - drawn:
        varies = len({shown(value) for one in oracles for value in _values(one, attribute)}) > 1
        if varies and scores(attribute) not in map(scores, drawn):
            yield f"The report has nothing against {attribute}"
    for attribute in drawn:
        section = sections[f"Against {attribute}"]
        yield from _line_faults(section.figure, attribute, lines)
        yield from _reach_faults(section.rows, attribute, lines)


def _line_faults(figure: Any, attribute: str, lines: Mapping[str, Condition]) -> Iterator[str]:
    drawn = {}
    for axes in figure.axes:
        ticks = [label.get_text() for label in axes.get_xticklabels()]
        for line in axes.lines:
            is_named = line.get_linestyle() == "None"  # Values of text are not joined.
            points = [(x, y) for x, y in line.get_xydata().tolist() if not math.isnan(y)]
            if (label := _plain(line.get_label())) in lines:
                drawn[label] = {ticks[round(x)] if is_named else shown(x): y for x, y in points}
    for label, condition in lines.items():
        seeds = collections.defaultdict(list)
        for oracle in condition.oracles:
            for value, (accuracy, _) in _test_line(oracle, attribute).items():
                seeds[shown(value)].append(accuracy)
        wanted = {value: statistics.fmean(scores) for value, scores in seeds.items()}
        found = {value: str(score) for value, score in drawn.get(label, {}).items()}
        where = f"The test line against {attribute}, {label}"
        yield from differences(where, found, dict.fromkeys(found) | wanted)


def _reach_faults(
    rows: Sequence[Row], attribute: str, lines: Mapping[str, Condition]
) -> Iterator[str]:
    wanted = {}
    for label, condition in lines.items():
        if not any(_is_text(oracle, attribute) for oracle in condition.oracles):
            reaches = [_reach(oracle, attribute) for oracle in condition.oracles]
            if any(reaches):
                wanted[label] = [reach for reach in reaches if reach]
    found = {_plain(row["model"]): row for row in rows}
    if found.keys() != wanted.keys():
        yield f"holds_to of {attribute} is given for {list(found)}, and not for {list(wanted)}"
        return
    every = [reach for reaches in wanted.values() for reach in reaches]
    for label, reaches in wanted.items():
        where = f"Against {attribute}, {label}"
        ends = {name: max(reach[name] for reach in reaches) for name in ("trained_to", "tested_to")}
        never_fall = sum(reach["never_falls"] for reach in reaches)
        counts = {"seeds": len(reaches), "seeds_that_never_fall": never_fall}
        yield from differences(where, found[label], ends | counts)
        limits = min(one["trained_to"] for one in every), max(one["tested_to"] for one in every)
        scores = [reach["holds_to"] for reach in reaches]
        yield from _estimate_faults(f"{where}: holds_to", found[label]["holds_to"], scores, limits)


# Categories and mistakes


def _category_faults(
    sections: Mapping[str, Section], lines: Mapping[str, Condition]
) -> Iterator[str]:
    wanted = collections.defaultdict(list)
    for label, condition in lines.items():
        for oracle in condition.oracles:
            for category, scores in oracle.by_category(oracle.outputs["ood"]).items():
                wanted[label, category, scores["examples"]].append(scores)
    rows = sections["By category"].rows if "By category" in sections else []
    found = {(_plain(row["model"]), row["category"], float(row["examples"])): row for row in rows}
    if found.keys() != wanted.keys():
        yield f"By category has {list(found)}, and should have {list(wanted)}"
        return
    for key, row in found.items():
        for name in ("accuracy", "chance"):
            scores = [seed[name] for seed in wanted[key] if seed[name] is not None]
            yield from _estimate_faults(f"By category, {key}: {name}", row.get(name, "-"), scores)


def _mistake_faults(
    sections: Mapping[str, Section], lines: Mapping[str, Condition]
) -> Iterator[str]:
    def texts(rows: Iterable[Row]) -> list[tuple[str, str, str]]:
        return [(row["input"], row["expected"], row["output"]) for row in rows]

    rows = sections["Mistakes"].rows if "Mistakes" in sections else []
    for label, condition in lines.items():
        errors = texts(row for oracle in condition.oracles for row in oracle.tables["errors"])
        own = texts(row for row in rows if _plain(row["model"]) == label)
        if len(own) != min(3, len(errors)) or not set(own) <= set(errors):
            yield f"Mistakes, {label}: {own} are not three of {errors}"


# Warnings


def _warning_faults(
    warnings: Sequence[str], conditions: Sequence[Condition], results: Sequence[Row]
) -> Iterator[str]:
    """Each rule gives a pattern, and whether it is due. That is None if rounding decides."""
    rules = [*_data_warnings(conditions, list(results[0])), *_training_warnings(conditions)]
    diverged = sum(row["status"] == "diverged" for row in results)
    rules.append((f"^{diverged} of {len(results)} runs diverged", diverged > 0))
    for pattern, is_due in rules:
        count = sum(bool(re.search(pattern, warning)) for warning in warnings)
        if is_due is not None and count != is_due:
            yield f"{count} warnings match {pattern!r}, among {warnings}"


def _exceeds(value: float, limit: float) -> bool | None:
    return None if 0 < abs(value - limit) < ROUNDING else value > limit


def _percent(shares: Sequence[float]) -> str:
    """A pattern for the largest share, as a warning words it."""
    if max(shares) < 0.01:
        return "Under 1%"
    ways = set()
    for nudge in (-ROUNDING, ROUNDING):  # Half a percent may be rounded either way.
        for other in (-ROUNDING, ROUNDING):
            least, most = round(100 * min(shares) + other), round(100 * max(shares) + nudge)
            ways.add(f"{most}%" if least >= most else f"Up to {most}%")
    return f"({'|'.join(sorted(ways))})"


def _data_warnings(
    conditions: Sequence[Condition], columns: Sequence[str]
) -> Iterator[tuple[str, bool | None]]:
    def means(split: str, fact: str, file: str) -> list[float]:
        found = (condition.mean(f"{split}_{fact}{file}") for condition in conditions)
        return [mean for mean in found if mean is not None]

    def rule(shares: Sequence[float], text: str, is_due: bool | None) -> tuple[str, bool | None]:
        start = _percent(shares) if is_due else "%"
        return start + re.escape(f" of the examples of {text}"), is_due

    for match in filter(None, (re.fullmatch(r"(.*)_in_train(\[.*\])?", name) for name in columns)):
        split, file = match[1], match[2] or ""
        if not file and any(name.startswith(f"{match[0]}[") for name in columns):
            continue  # Each of its files has warnings of its own.
        name, allowed = split + file, 0.5 if split == "id" else 0
        if not (leaked := means(split, "in_train", file)):
            continue
        is_copy = split == "id" and min(leaked) == 1
        is_due = False if is_copy else _exceeds(max(leaked), allowed)
        yield rule(leaked, f"{name} are also in training", is_due)
        shares = means(split, "contradicted", file)
        yield rule(shares, f"{name} have an input that training", _exceeds(max(shares), allowed))
        shares = means(split, "unknown_input", file)
        is_due = max(shares) == 0.5 or _exceeds(max(shares), 0.5)
        yield rule(shares, f"{name} have an input word", is_due)
        lowest = min(means(split, "ceiling", file))
        is_due = split != "id" and lowest < 1 - ROUNDING
        ceiling = f"{math.floor(1000 * lowest + ROUNDING) / 1000:.3f}" if is_due else ""
        yield re.escape(f"Exact match on {name} has a ceiling of {ceiling}"), is_due
        shares = means(split, "unwritable", file)
        yield rule(shares, f"{name} need a word", split != "id" and max(shares) > 0)


def _training_warnings(conditions: Sequence[Condition]) -> Iterator[tuple[str, bool | None]]:
    unfitted, memorised, margins = [], [], []
    for condition in conditions:
        if (fitted := condition.mean("train_accuracy")) is None:
            continue
        chance = condition.mean("train_chance") or 0
        needed = chance + _LEARNED * (1 - chance)
        fresh = condition.mean("id_accuracy_unseen")
        if fresh is None:
            fresh = condition.mean("id_accuracy")
        learned = _LEARNED * condition.mean("id_ceiling")
        margins += [abs(fitted - needed), abs(fresh - learned)]
        if fitted < needed:
            unfitted.append(fitted)
        elif fresh < learned:
            memorised.append(fresh)
    if any(margin < ROUNDING for margin in margins):
        return
    for start, scores in (("never fitted", unfitted), ("memorised them", memorised)):
        if not scores:
            yield start, False
            continue
        lowest = "|".join(f"{min(scores) + nudge:.2f}" for nudge in (0, -ROUNDING, ROUNDING))
        yield f"{start}.*accuracy is ({lowest}) for", True
