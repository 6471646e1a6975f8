"""What a run on pairs is computed from: its files or its generator."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from sgjax import files
from sgjax.config import user_code
from sgjax.config.inputs import UNEDITED_HINT, Fingerprint, Input, Stored, digest
from sgjax.config.settings import Settings
from sgjax.data.examples import Examples
from sgjax.data.pairs import Pairs, collect
from sgjax.errors import UsageError
from sgjax.families.pairs import warm_start
from sgjax.families.pairs.generator import knobs_of, summary_of
from sgjax.families.pairs.settings import PairsSettings, inheriting
from sgjax.seq2seq.architectures import draws_output_positions, learns_positions
from sgjax.seq2seq.corpus import Corpus, Summary

Today = tuple[Settings, Fingerprint] | None


def _training(settings: PairsSettings, data: Summary) -> str:
    """A digest of the data that decide the weights. A user's model shows more in its trace."""
    return digest(
        [
            data.splits["train"],
            data.splits["id"] if settings.patience else None,
            max(data.longest, data.position_ids) if learns_positions(settings) else None,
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
            parts = settings.examples.parts
            files.write_packed(path, {split: _saved(pairs) for split, (pairs,) in parts.items()})
        # They lie apart, since an added attribute makes no other examples.
        attributes = {
            split: {name: values.tolist() for name, values in pairs.attributes.items()}
            for split, (pairs,) in settings.examples.parts.items()
        }
        path = _attributes_path(directory, fingerprint)
        if any(attributes.values()) and not path.exists():
            files.write_packed(path, attributes)
        warm_start.save_trained(directory, fingerprint, settings)


def _saved(pairs: Pairs) -> list[Any]:
    """The texts of both sides and then, if the examples have more, that."""
    saved: list[Any] = [pairs.texts(pairs.source), pairs.texts(pairs.target)]
    if pairs.arrays or pairs.is_text:
        arrays = {name: [own.dtype.name, own.tolist()] for name, own in pairs.arrays.items()}
        saved.append({"arrays": arrays, "is_text": pairs.is_text})
    return saved


def _examples_path(directory: epath.Path, fingerprint: Fingerprint) -> epath.Path:
    return directory / "data" / f"{digest(fingerprint.get('splits'), 'd')}.json.gz"


def _attributes_path(directory: epath.Path, fingerprint: Fingerprint) -> epath.Path:
    return directory / "data" / f"{digest(fingerprint['scoring'], 'a')}.json.gz"


def saved_data(
    settings: PairsSettings, inputs: Mapping[str, Fingerprint], directory: epath.Path
) -> dict[str, Examples] | None:
    corpus = saved_examples(settings, inputs, directory)
    return None if corpus is None else corpus.named_splits


def saved_examples(
    settings: PairsSettings, inputs: Mapping[str, Fingerprint], directory: epath.Path
) -> Corpus | None:
    """Reads a run's files or its saved examples. It needs no generator, and no initial weights."""
    if "generator" not in inputs:
        return settings.examples
    if (sides := files.read_packed(_examples_path(directory, inputs["generator"]))) is None:
        return None

    def fault(number: int, complaint: str) -> UsageError:
        return UsageError(f"An example in {directory / 'data'} is damaged: {complaint}")

    def restored(sources: list[str], targets: list[str], more: Any = None) -> Pairs:
        pairs = collect(enumerate(zip(sources, targets, strict=True)), fault)
        if more is None:
            return pairs
        arrays = {name: np.array(own, dtype) for name, (dtype, own) in more["arrays"].items()}
        return dataclasses.replace(pairs, arrays=arrays, is_text=more["is_text"])

    attributes = files.read_packed(_attributes_path(directory, inputs["generator"])) or {}
    parts = {}
    for split, saved in sides.items():
        own = {name: np.array(values, object) for name, values in attributes.get(split, {}).items()}
        parts[split] = [dataclasses.replace(restored(*saved), attributes=own)]
    return inheriting(Corpus(parts), settings.inherited_words)
