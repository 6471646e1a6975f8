"""What a run on pairs is computed from: its files or its generator, and a user's metric."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from sgjax import files
from sgjax.config import user_code
from sgjax.config.inputs import UNEDITED_HINT, Fingerprint, Input, Stored, digest, same_source
from sgjax.config.settings import Settings
from sgjax.data.examples import Examples
from sgjax.data.readers.pairs import collect
from sgjax.errors import UsageError
from sgjax.families.pairs import corpus, metrics, warm_start
from sgjax.families.pairs.corpus import Corpus, Summary
from sgjax.families.pairs.generator import knobs_of, summary_of
from sgjax.families.pairs.settings import PairsSettings
from sgjax.seq2seq.architectures import draws_output_positions, learns_positions

Today = tuple[Settings, Fingerprint] | None


def _training(settings: PairsSettings, data: Summary) -> str:
    """A digest of the data that decide the weights. A user's model shows more in its trace."""
    return digest(
        [
            data.splits["train"],
            data.splits["id"] if settings.patience else None,
            data.longest if learns_positions(settings) else None,
            data.output_ratio if draws_output_positions(settings) else None,
        ]
    )


class Files(Input):
    kind = "data"

    def fingerprint(self, settings: PairsSettings) -> Fingerprint | None:
        if settings.generator:
            return None
        read = settings.summary
        return Fingerprint(
            name=settings.files.train,
            scoring=read.digest,
            training=_training(settings, read),
            condition=read.digest,
            sources={},
            splits=read.splits,
            trains_on=read.splits["train"],
        )

    def save(
        self,
        settings: Any,
        fingerprint: Fingerprint,
        directory: epath.Path,
        run_id: str,
        tables: dict[str, Any],
    ) -> None:
        warm_start.save_trained(directory, fingerprint, settings)

    def describe_change(self, was: Fingerprint, now: Fingerprint) -> str:
        return f"{now['name']} or a file that goes with it holds other examples than it did."


class Generated(Input):
    kind = "generator"
    survives_renaming = True

    def fingerprint(self, settings: PairsSettings) -> Fingerprint | None:
        if not settings.generator:
            return None
        own = settings.summary
        first = summary_of(settings.generator_with_knobs, 0)  # It is drawn for every command.
        return Fingerprint(
            name=settings.generator,
            scoring=own.digest,
            training=_training(settings, own),
            condition=first.digest,
            sources=user_code.sources({"generator": settings.generator}),
            splits=own.splits,
            trains_on=first.splits["train"],
        )

    def recheck(self, stored: Stored, asked: Sequence[Any]) -> Today:
        for settings, now in self._drawn_again(stored, asked):
            if now["scoring"] == stored.fingerprint["scoring"]:
                return settings, now
        return None

    def _drawn_again(
        self, stored: Stored, asked: Sequence[Any]
    ) -> Iterator[tuple[Settings, Fingerprint]]:
        """Regenerates a run with its own knobs or, in case of a renaming, the requested ones."""
        name = asked[0].generator
        knobs = stored.settings.generator_knobs
        own = tuple(knob for knob in knobs if knob[0] in knobs_of(name))
        candidates = [own]
        if own != knobs:
            candidates += [settings.generator_knobs for settings in asked]
        for values in dict.fromkeys(candidates):
            with contextlib.suppress(UsageError):  # It may no longer take these values.
                settings = dataclasses.replace(
                    stored.settings, generator=name, generator_knobs=values
                )
                settings = dataclasses.replace(settings, **settings.of_generator())
                if now := self.fingerprint(settings):
                    yield settings, now

    def describe_change(self, was: Fingerprint, now: Fingerprint) -> str:
        return f"{now['name']} cannot be shown to draw the examples that it drew before."

    def explain_change(self, stored: Stored, asked: Sequence[Any]) -> str | None:
        if (drawn := next(self._drawn_again(stored, asked), None)) is None:
            return None
        was = stored.fingerprint
        _, now = drawn
        before = was["splits"]
        after = now["splits"]
        if not (common := before.keys() & after.keys()):
            return None
        changed = {split for split in common if before[split] != after[split]}
        splits_by_change = {
            "has gained the split": after.keys() - before.keys(),
            "has lost the split": before.keys() - after.keys(),
            "draws other examples for": changed,
        }
        changes = [
            f"{change} {', '.join(sorted(splits))}"
            for change, splits in splits_by_change.items()
            if splits
        ]
        if not changes:
            return None
        sentence = f"{now['name']} {' and '.join(changes)}"
        if changed and was["sources"] == now["sources"]:
            return f"{sentence}, though its source is the same. {UNEDITED_HINT}"
        return f"{sentence}."

    def save(
        self,
        settings: Any,
        fingerprint: Fingerprint,
        directory: epath.Path,
        run_id: str,
        tables: dict[str, Any],
    ) -> None:
        if not (path := _examples_path(directory, fingerprint)).exists():
            drawn = settings.examples
            sides = {s: [drawn.texts(s, "source"), drawn.texts(s, "target")] for s in drawn.parts}
            files.write_packed(path, sides)
        warm_start.save_trained(directory, fingerprint, settings)


def _examples_path(directory: epath.Path, fingerprint: Fingerprint) -> epath.Path:
    return directory / "data" / f"{digest(fingerprint.get('splits'), 'd')}.json.gz"


def saved_examples(
    settings: PairsSettings, inputs: Mapping[str, Fingerprint], directory: epath.Path
) -> dict[str, Examples] | None:
    """Reads a run's files or its saved examples. It needs no generator, and no initial weights."""
    if "generator" not in inputs:
        return settings.examples.named_splits
    if (sides := files.read_packed(_examples_path(directory, inputs["generator"]))) is None:
        return None

    def fault(number: int, complaint: str) -> UsageError:
        return UsageError(f"An example in {directory / 'data'} is damaged: {complaint}")

    parts = {s: [collect(enumerate(zip(*texts, strict=True)), fault)] for s, texts in sides.items()}
    return corpus.inheriting(Corpus.of(parts, ["ood"]), settings.inherited_words).named_splits


class Metric(Input):
    """Fingerprints a user's metric by its scores on a run's outputs, which are kept for that."""

    kind = "metric"

    def fingerprint(self, settings: PairsSettings) -> Fingerprint | None:
        if not metrics.is_users(settings.metric):
            return None
        if settings.generator:
            targets = summary_of(settings.generator_with_knobs, 0).first_targets
        else:
            targets = corpus.summary(settings.files, user_code.command()).first_targets
        shorter = [text.rpartition(" ")[0] for text in targets]
        outputs = [*targets, *shorter, "", *targets[1:]]
        # A metric that fails should do so now, and not after training.
        probed = metrics.scores(
            settings.metric, outputs, [*targets, *targets, targets[0], *targets[:-1]]
        )
        return Fingerprint(
            name=settings.metric,
            scoring="",
            training="",
            condition=digest(probed.tolist()),
            sources=user_code.sources({"metric": settings.metric}),
        )

    def recheck(self, stored: Stored, asked: Sequence[Any]) -> Today:
        name = stored.settings.metric
        was = stored.fingerprint
        sources = user_code.sources({"metric": name})
        if kept := files.read_packed(_outputs_path(stored.directory, stored.run_id)):
            outputs, targets, scores = zip(*kept, strict=True)
            same = metrics.scores(name, outputs, targets).tolist() == list(scores)
        else:
            by_source = user_code.follows_source(name) and same_source(was, sources)
            same = by_source or not stored.scored
        return (stored.settings, was | {"scoring": "", "sources": sources}) if same else None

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


def _outputs_path(directory: epath.Path, run_id: str) -> epath.Path:
    return directory / "outputs" / f"{run_id}.json.gz"
