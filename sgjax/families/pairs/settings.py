"""The settings of a sweep over users' files, or over their generator."""

import dataclasses
import functools
import logging
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from sgjax.config import knobs, user_code
from sgjax.config.built_in import built_in
from sgjax.config.options import Options
from sgjax.config.settings import setting
from sgjax.data.parsing import Reading, as_characters
from sgjax.data.readers.columns import Columns
from sgjax.data.readers.pairs import BETWEEN_COLUMNS
from sgjax.data.vocabulary import Vocabulary
from sgjax.engine.task import seed_of_data
from sgjax.errors import UsageError
from sgjax.families.pairs import files, warm_start
from sgjax.families.pairs.files import Files
from sgjax.families.pairs.generator import Generator, check_repeats, generated, knobs_of, summary_of
from sgjax.models import hub
from sgjax.seq2seq import metrics, user_models
from sgjax.seq2seq.architectures import MODELS
from sgjax.seq2seq.corpus import Corpus, Summary
from sgjax.seq2seq.settings import METRIC_HELP, Seq2SeqSettings, model_help

_PLACEHOLDER = "{split}"
_PATHS = ("train", "test", "dev", "ood_dev", "indices")
_COLUMNS = (
    "source_column",
    "target_column",
    "text_column",
    "category_column",
    "attribute_columns",
    "header",
)
_OF_FILES = (*_PATHS, *_COLUMNS, "split", "any_answer")

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class PairsOptions(Options):
    save_predictions: bool = setting(
        False, "Write each run's output for every test example into <out>/predictions."
    )


def _locating(default: Any, help: str) -> Any:
    """Declares a setting that only locates examples. Their digest tells runs apart."""
    return setting(default, help, hashed_as="data_digest", on_host=True)


@built_in
@dataclasses.dataclass(frozen=True)
class PairsSettings(Seq2SeqSettings):
    model: str = setting(
        "transformer", model_help([name for name in MODELS if name != "equivariant"])
    )
    train: str = _locating("", "The training file: SCAN, TSV, CSV, JSON, Parquet or parallel text.")
    test: tuple[str, ...] = _locating((), "Test files. Every run is tested on all of them.")
    dev: str | None = _locating(None, "Gives id_accuracy. By default part of --train is held out.")
    ood_dev: str | None = _locating(None, "An out-of-distribution file to choose settings on.")
    indices: str | None = _locating(
        None, "A JSON file whose lists of indices cut --train into training and test examples."
    )
    split: str | None = _locating(
        None, f"Takes the place of {_PLACEHOLDER} in every path, to sweep matching files."
    )
    source_column: str | None = _locating(
        None, "The inputs' column: a name, or a position from 0. Join several as 0+2."
    )
    target_column: str | None = _locating(
        None, "The outputs' column: a name, or a position from 0."
    )
    text_column: str | None = _locating(
        None, "In place of those two: the column of a language model's texts. 0 is a whole line."
    )
    category_column: str | None = _locating(
        None, "A column of the test files to report accuracy by."
    )
    attribute_columns: tuple[str, ...] = _locating(
        (), "Columns, such as depth, to draw accuracy against."
    )
    header: bool | None = setting(
        None, "Whether tables have a header: true, false or auto.", hashed_as="data_digest"
    )
    any_answer: bool | None = setting(
        None,
        "Take the rows of a test file that share an input as one example's accepted answers.",
        hashed_as="data_digest",
    )
    characters: bool = setting(False, "Take characters for tokens, and not words.")
    copy_lexicon: bool = setting(
        False,
        "As --copy_source, through a lexicon that is learned from the training file.",
        conditional=True,
    )
    init_from: str | None = setting(
        None,
        "A sweep's directory. Each run starts from the weights of its seed and network there.",
        hashed_as="init_digest",
        on_host=True,
    )
    generator: str | None = setting(
        None,
        "In place of files: module:function, which makes each run's examples.",
        scoring=True,
        on_host=True,
    )
    generator_knobs: tuple[tuple[str, Any], ...] = setting(
        (), "Sets an argument of your generator.", prefix="generator.", traced=True, scoring=True
    )
    metric: str = setting(metrics.EXACT, METRIC_HELP, scoring=True)
    output_metric: str = setting(metrics.EXACT, "That is --metric.", derived=True, incidental=True)
    data_digest: str | None = setting(
        None, "Names the examples that were read.", derived=True, scoring=True, on_host=True
    )
    init_digest: str | None = setting(
        None,
        "Names how the initial weights were trained.",
        derived=True,
        scoring=True,
        on_host=True,
    )
    inherited_words: tuple[str, ...] = setting(
        (), "Those that the initial weights know.", derived=True, incidental=True, on_host=True
    )
    has_ood_dev: bool = setting(
        False, "Whether there is such a split.", derived=True, incidental=True
    )
    has_accuracy: bool = setting(
        True, "Whether the split id has one.", derived=True, incidental=True, on_host=True
    )
    shared_with_test: tuple[str, ...] = setting(
        (),
        "The development splits that hold test examples.",
        derived=True,
        incidental=True,
        on_host=True,
    )

    @property
    def files(self) -> Files:
        for flag in ("train", "test") if self.indices is None else ("train",):
            if not getattr(self, flag):
                raise UsageError(
                    f"--{flag} is missing. Give --train=FILE and --test=FILE, or --generator."
                )
        paths = [self.train, self.dev, self.ood_dev, self.indices, *self.test]
        if (self.split is not None) != any(_PLACEHOLDER in (path or "") for path in paths):
            raise UsageError(
                f"--split and a {_PLACEHOLDER} in a path go together, as in --split=1,2 "
                f"--train=mcd{_PLACEHOLDER}/train.txt --test=mcd{_PLACEHOLDER}/test.txt."
            )
        filled: list[Any] = [p and p.replace(_PLACEHOLDER, self.split or "") for p in paths]
        (train, dev, ood_dev, indices), test = filled[:4], tuple(filled[4:])
        named = (self.source_column, self.target_column, self.category_column)
        if self.text_column and (self.source_column or self.target_column):
            raise UsageError("--text_column takes the place of the other two. Leave those out.")
        more = self.reading, self.attribute_columns, self.text_column
        columns = Columns(*named, self.header, True, *more)
        return Files(train, test, dev, ood_dev, columns, indices, bool(self.any_answer))

    @property
    def examples(self) -> Corpus:
        """The run's corpus. The settings must be resolved, and not traced."""
        if self.generator is None:
            own = files.pinned(self.files, self.data_digest)
        else:
            own = generated(self.generator_with_knobs, seed_of_data(self))
        return inheriting(own, self.inherited_words)

    @property
    def checked_examples(self) -> Corpus:
        """As `examples`, but what the initial weights were trained on counts as training."""
        if not self.init_from:
            return self.examples
        return _trained_after(self.examples, warm_start.source_of(self))

    @property
    def summary(self) -> Summary:
        """That of the run's own examples, as they were when this command first saw them."""
        if self.generator is None:
            return files.summary(self.files, user_code.command())
        return summary_of(self.generator_with_knobs, seed_of_data(self))

    @property
    def reading(self) -> Reading:
        return Reading(self.characters, self.output, self.metric_reads_example)

    @property
    def vocabulary(self) -> Vocabulary:
        """That of `examples`, without reading or drawing them again."""
        return _vocabulary(self.summary, self.inherited_words)

    @property
    def generator_with_knobs(self) -> Generator:
        named = (str(self.generator), self.generator_knobs, self.reading)
        return Generator(*named, user_code.command()).for_training(self.steps, self.batch_size)

    def resolved(self) -> Self:
        if self.copy_lexicon and not self.copy_source:
            return dataclasses.replace(self, copy_source=True).resolved()
        if self.output_metric != self.metric:  # The metric decides what is kept of an example.
            metrics.check("metric", self.metric)
            whole = metrics.reads_example(self.metric)
            own = dataclasses.replace(self, output_metric=self.metric, metric_reads_example=whole)
            return own.resolved()
        if self.model == "equivariant":
            raise UsageError(
                "--model=equivariant must be told which words are alike, and files do not say. "
                "Use --model=lstm."
            )
        found = self._of_files() if self.generator is None else self.of_generator()
        if self.patience and "id" in found["shared_with_test"]:
            raise UsageError(
                "--patience would stop on test examples, which the development split shares. "
                "Give a --dev file without them."
            )
        usual = super().resolved()
        found["copy_lexicon"] = self.copy_lexicon and usual.copy_source  # Not every model copies.
        settings = dataclasses.replace(usual, **found)
        if misfit := settings.summary.misfits.get(self.output):
            raise UsageError(misfit)
        settings = dataclasses.replace(settings, **settings._of_arrays())
        if not self.init_from:
            return settings
        source = warm_start.source_of(settings)
        inherited: Any = {"init_digest": source.condition, "inherited_words": source.words}
        return dataclasses.replace(settings, **inherited)

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return warm_start.inherited_settings(cls, given) if given.get("init_from") else {}

    def patch(self) -> int:
        # Batches and dropout masks follow a run's own examples, whatever their padding.
        return super().patch() + 1

    def _of_arrays(self) -> dict[str, Any]:
        """Refuses what cannot work on texts, vectors, values or masks."""
        summary = self.summary
        arrays = dict(summary.arrays)
        is_plain = not summary.is_text and not arrays.keys() & {"vectors", "values", "loss_mask"}
        for flag, is_set in {
            "augment": self.augment != "none",
            "copy_lexicon": self.copy_lexicon,
        }.items():
            if is_set and not is_plain:
                raise UsageError(
                    f"--{flag} aligns the words of plain pairs, and these examples have texts, "
                    "vectors or places that do not count. Leave it out."
                )
        if "vectors" in arrays:
            if hub.is_named(self.model) and self.pretrained:
                raise UsageError("A pretrained model reads words, not vectors. Choose another.")
            if self.output == "sequence" and user_models.is_named(self.model):
                user_models.check_takes_vectors_and_words(self.model)
        changes: dict[str, Any] = {"has_accuracy": dict(summary.evaluated)["id"] or self.decodes}
        if summary.is_text or "vectors" in arrays:  # There is no input to predict.
            changes["loss_on"] = "target"
        return changes

    @classmethod
    def knobs_of(cls, flag: str, name: str) -> Mapping[str, knobs.Knob]:
        return knobs_of(name) if flag == "generator" else super().knobs_of(flag, name)

    @classmethod
    def check_command(cls, given: Mapping[str, Any], runs: Sequence[Any]) -> None:
        super().check_command(given, runs)
        known = {
            knob for name in {run.generator for run in runs} - {None} for knob in knobs_of(name)
        }
        knobs.check_known("generator", given, known, "module:function")

    def tokens_of_input(self, text: str, known: Collection[str]) -> list[str]:
        """Tokenizes an input. An unseen word is read as unknown, as in a test file."""

        def tokens(form: str) -> list[str]:
            if not self.characters:
                return form.split()
            columns = map(as_characters, form.split(BETWEEN_COLUMNS))
            return f" {BETWEEN_COLUMNS} ".join(columns).split()

        # Accents go in the form that the vocabulary has.
        forms = (unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text), text)
        words = min(map(tokens, forms), key=lambda words: sum(w not in known for w in words))
        for word in {word for word in words if word not in known}:
            _logger.warning("The model has never seen %r, and reads it as unknown.", word)
        return words

    def _of_files(self) -> dict[str, Any]:
        if self.data_seed is not None:
            raise UsageError("--data_seed does nothing here: every seed reads the same examples.")
        read = files.summary(self.files, user_code.command())
        found = {"data_digest": read.digest, "shared_with_test": read.shared_with_test}
        return {**found, "generator_knobs": (), "has_ood_dev": "ood_dev" in read.splits}

    def of_generator(self) -> dict[str, Any]:
        """Returns the settings that follow from what the generator draws."""
        for flag in (flag for flag in _OF_FILES if getattr(self, flag) not in (None, "", ())):
            raise UsageError(
                f"--{flag} is for files, and --generator makes its own. Leave one out."
            )
        if self.copy_lexicon:
            raise UsageError(
                "--copy_lexicon needs one lexicon for all runs. Save the examples as files."
            )
        if hub.is_named(self.model) and self.pretrained is not False:
            raise UsageError(
                "A pretrained model needs one vocabulary for all runs. Save the examples as files."
            )
        declared = knobs_of(name := str(self.generator))
        values = knobs.resolve("generator", name, declared, self.generator_knobs, {})
        generator = Generator(name, values, self.reading, user_code.command())
        check_repeats(generator)
        generator = generator.for_training(self.steps, self.batch_size)
        if summary_of(generator, 0).stream_slots and self.augment != "none":
            raise UsageError(f'--augment={self.augment} needs a list for "train". Leave it out.')
        return {
            "generator_knobs": values,
            "has_ood_dev": "ood_dev" in summary_of(generator, seed_of_data(self)).splits,
            "shared_with_test": summary_of(generator, 0).shared_with_test,
        }

    def development_metrics(self) -> Sequence[str]:
        offered = ("id", "ood_dev") if self.has_ood_dev else ("id",)
        splits = [name for name in offered if name not in self.shared_with_test]
        kinds = ("accuracy", "loss") if self.has_accuracy else ("loss",)
        return [*(f"{split}_{kind}" for split in splits for kind in kinds), "train_loss"]


@functools.lru_cache(32)
def inheriting(corpus: Corpus, words: tuple[str, ...]) -> Corpus:
    """The corpus of a run that knows these words too, from its initial weights."""
    return dataclasses.replace(corpus, inherited_words=words) if words else corpus


@functools.lru_cache(32)
def _trained_after(corpus: Corpus, source: warm_start.Source) -> Corpus:
    """The corpus of a run whose checks count what its `source` was trained on."""
    return dataclasses.replace(corpus, trained_before=source.trained)


@functools.lru_cache(256)
def _vocabulary(summary: Summary, inherited: tuple[str, ...]) -> Vocabulary:
    return Vocabulary(sorted({*summary.words, *inherited}))
