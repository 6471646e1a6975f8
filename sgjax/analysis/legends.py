"""The legend of an Axes on which `sgjax.plot` may draw several times."""

import weakref
from collections.abc import Mapping
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import same_color

from sgjax.analysis import plots
from sgjax.analysis.lines import in_words


class _Text(NamedTuple):
    text: str
    is_users: bool  # Only then may it hold mathematics.


class _Entry(NamedTuple):
    """Of one line. That of a user's own artist has no metric."""

    key: Artist
    line: _Text
    metric: str | None = None
    metric_label: _Text | None = None
    sweep: str = ""


class Legend:
    def __init__(self, entries: list[_Entry], next_style: int) -> None:
        self._entries, self.next_style = entries, next_style

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(entry.metric for entry in self._entries if entry.metric))

    def add(
        self, key: Artist, line: str, metric: str, sweep: str, labels: Mapping[str, str]
    ) -> None:
        of_line = _Text(labels.get(line, line), line in labels)
        of_metric = _Text(labels.get(metric, in_words(metric)), metric in labels)
        self._entries.append(
            entry := _Entry(key, of_line, metric, of_metric, labels.get(sweep, sweep))
        )
        _ours[key] = entry._replace(key=None)  # type: ignore[arg-type]
        self.next_style += 1

    def y_label(self, labels: Mapping[str, str]) -> _Text:
        """The one metric or, for several, what they all are."""
        if "y" in labels:
            return _Text(labels["y"], True)
        if len(self.metrics) == 1:
            return next(e.metric_label for e in reversed(self._entries) if e.metric_label)
        shared = (word for word in ("accuracy", "loss") if all(word in m for m in self.metrics))
        return _Text(in_words(next(shared, "value")), False)

    def draw(self, axes: Axes) -> None:
        """Names each line by whatever tells it from the others."""
        if len(self._entries) < 2:
            return
        several_lines = len({entry.line for entry in self._entries if entry.metric}) > 1
        ours = [entry for entry in self._entries if entry.metric]
        are_alike = len({(entry.line, entry.metric) for entry in ours}) < len(ours)
        names = []
        for entry in self._entries:
            parts = [entry.line]
            if entry.metric_label and len(self.metrics) > 1:
                parts = [entry.line, entry.metric_label] if several_lines else [entry.metric_label]
            if entry.sweep and are_alike and len({one.sweep for one in ours}) > 1:
                parts.insert(0, _Text(entry.sweep, False))
            is_math = any(part.is_users for part in parts)
            texts = (
                p.text.replace("$", r"\$") if is_math and not p.is_users else p.text for p in parts
            )
            names.append(_Text(", ".join(texts), is_math))
            entry.key.set_label(names[-1].text)  # For a user who then moves the legend.
        style = plots.unless_set(fontsize="small", frameon=False, group="legend")
        keys = [entry.key for entry in self._entries]
        legend = axes.legend(keys, [name.text for name in names], **style)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_parse_math(name.is_users)


_ours: weakref.WeakKeyDictionary[Artist, _Entry] = weakref.WeakKeyDictionary()
_MARKS = ("chance", "range of training")


def of(axes: Axes) -> Legend:
    """With the lines that are there, ours and the user's, and the first colour that none has."""
    ours = [_ours[line]._replace(key=line) for line in axes.lines if line in _ours]
    theirs = [
        _Entry(key, _Text(label, True))
        for key, label in zip(*axes.get_legend_handles_labels(), strict=True)
        if key not in _ours and label not in _MARKS
    ]
    colours = [line.get_color() for line in axes.lines]
    unused = (
        number
        for number in range(len(ours), plots.MOST_LINES)
        if not any(same_color(plots.line_style(number)["color"], colour) for colour in colours)
    )
    style = next(unused, len(ours))
    return Legend([*theirs, *ours], style)
