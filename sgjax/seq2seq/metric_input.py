"""Knows a user's metric by its scores on a run's outputs, which are kept for that."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from sgjax import files
from sgjax.config import user_code
from sgjax.config.inputs import Fingerprint, Input, Stored, digest, same_source
from sgjax.config.settings import Settings
from sgjax.errors import UsageError
from sgjax.seq2seq import metrics


class Metric(Input):
    kind = "metric"

    def __init__(self, task: Any) -> None:
        """`task` is the class of the family's SequenceTask."""
        self._task = task

    def fingerprint(self, settings: Any) -> Fingerprint | None:
        if not metrics.is_users(name := settings.output_metric):
            return None
        return Fingerprint(
            name=name,
            scoring="",
            training="",
            condition=self._probed(settings),
            sources=user_code.sources({"metric": name}),
        )

    def _probed(self, settings: Any) -> str:
        """A digest of its scores on right, short, empty and wrong outputs.

        A metric that fails should do so now, and not after training.
        """
        first = self._task.summary(dataclasses.replace(settings, seed=0, data_seed=None))
        targets, examples = first.first_targets, first.first_examples
        shorter = [text.rpartition(" ")[0] for text in targets]
        outputs = [*targets, *shorter, "", *targets[1:]]
        rows = [*range(len(targets)), *range(len(targets)), 0, *range(len(targets) - 1)]
        own = [targets[row] for row in rows], [examples[row] for row in rows]
        return digest(metrics.scores(settings.output_metric, outputs, *own).tolist())

    def recheck(self, stored: Stored, asked: Sequence[Any]) -> tuple[Settings, Fingerprint] | None:
        name, was = stored.settings.output_metric, stored.fingerprint
        sources = user_code.sources({"metric": name})
        same = self._scores_alike(stored, asked)
        if same is None:
            same = not stored.scored or (
                user_code.follows_source(name) and same_source(was, sources)
            )
        return (stored.settings, was | {"scoring": "", "sources": sources}) if same else None

    def _scores_alike(self, stored: Stored, asked: Sequence[Any]) -> bool | None:
        """Whether it scores the kept outputs as it did, or None if those cannot tell."""
        settings = stored.settings
        kept = files.read_packed(_outputs_path(stored.directory, stored.run_id))
        if not kept:
            return None
        if metrics.reads_example(settings.output_metric) != settings.metric_reads_example:
            return False
        outputs, targets, scores, *places = zip(*kept, strict=True)
        examples: list[Mapping[str, Any]] | None = None
        if settings.metric_reads_example or settings.decode_at == "evaluations":
            # These draw the run's examples again, which needs code that the command has named.
            if _code_of(settings) not in map(_code_of, asked):
                return None
            with contextlib.suppress(UsageError, KeyError, IndexError):  # They may have changed.
                # Earlier evaluations' outputs are not kept, so the probe stands in for them.
                if self._probed(settings) != stored.fingerprint["condition"]:
                    return False
                corpus = self._task.corpus(settings)
                wholes = {split: corpus.wholes(split) for split in corpus.evaluated}
                examples = [wholes[place[0]][place[1]] for place in places[0] if place]
            if examples is None:
                return None
        return metrics.scores(settings.output_metric, outputs, targets, examples).tolist() == [
            *scores
        ]

    def describe_change(self, was: Fingerprint, now: Fingerprint) -> str:
        return f"{now['name']} no longer gives the scores that it gave."

    def save(
        self,
        settings: Any,
        fingerprint: Fingerprint,
        directory: epath.Path,
        run_id: str,
        tables: dict[str, Any],
    ) -> None:
        if rows := tables.pop(metrics.OUTPUTS, None):
            files.write_packed(_outputs_path(directory, run_id), [list(r.values()) for r in rows])


def _code_of(settings: Any) -> str | None:
    """The user's function that draws a run's examples, if one does."""
    return getattr(settings, "generator", None)


def _outputs_path(directory: epath.Path, run_id: str) -> epath.Path:
    return directory / "outputs" / f"{run_id}.json.gz"
