"""The settings of a model of sequences, and of how its outputs are scored."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from sgjax.config import knobs
from sgjax.config.built_in import built_in
from sgjax.config.settings import setting, specs
from sgjax.data.parsing import Reading
from sgjax.engine.optim import NetworkSettings, tunable
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.models import hub, t5_checkpoint
from sgjax.models.attention import head_count
from sgjax.models.style import EMBEDDING_SCALES
from sgjax.seq2seq import metrics, user_models
from sgjax.seq2seq.architectures import (
    CHOOSE_POSITIONS,
    DECODERS,
    MODELS,
    POSITIONS,
    architecture_of,
    positions_of,
)
from sgjax.seq2seq.augmentation import AUGMENTS
from sgjax.seq2seq.outputs import OUTPUTS

GENERATED = "_generated"  # In a stored curve, it ends the name of an accuracy of decoded outputs.
METRIC_HELP = f"How outputs are scored: {', '.join(metrics.BUILT_IN)}, or module:function."
_KERNEL_SIZE = 5
_MOST_NEW_TOKENS = 2**14
_ACCURACY = re.compile("_accuracy(?=$|_not_recreated$)")


def model_help(models: Sequence[str]) -> str:
    return (
        f"Architectures: {', '.join(models)}; your own, as package.module:Class; or a T5 "
        "checkpoint, as hf:NAME or hf:FOLDER."
    )


@built_in
@dataclasses.dataclass(frozen=True)
class SequenceSettings(NetworkSettings):
    """What every family of sequences has. By itself it serves a study of language models.

    There only decoder-only models apply, and a target continues its source with nothing between.
    """

    model_fields: tuple[tuple[str, Any], ...] = tunable(
        (), "Sets a field of your own model.", prefix="model."
    )
    positions: str | None = setting(
        None,
        f"Of {', '.join(CHOOSE_POSITIONS)}. auto is sinusoid.",
        choices=POSITIONS,
        conditional=True,
    )
    shared_layers: bool = setting(
        False, "One layer's weights for all of a Transformer's stack.", conditional=True
    )
    feed_forward: int | None = tunable(
        None,
        "Hidden units. auto is 2 × width for llama and the csordas models, and 4 × for the rules "
        "study's Transformer.",
        minimum=1,
        maximum=65536,
        conditional=True,
    )
    label_smoothing: float = tunable(
        0.0,
        "Share of each label spread over the vocabulary.",
        traced=True,
        minimum=0,
        below=1,
        conditional=True,
    )
    output_metric: str = setting(metrics.EXACT, METRIC_HELP, scoring=True)
    metric_reads_example: bool = setting(
        False, "Whether it names `example`.", derived=True, incidental=True, on_host=True
    )
    decoding: str = setting(
        "greedy", "How an output's tokens are chosen.", choices=("greedy", "sample"), scoring=True
    )
    temperature: float = setting(
        1.0, "Of --decoding=sample.", traced=True, above=0, scoring=True, conditional=True
    )
    max_new_tokens: int | None = setting(
        None,
        "A sequence is cut after so many tokens, its end included. auto follows the targets.",
        minimum=1,
        maximum=_MOST_NEW_TOKENS,
        scoring=True,
        conditional=True,
    )
    decode_at: str = setting(
        "end",
        "When outputs are decoded, if the metric or the decoding needs that: after the last step, "
        "or at all evaluations.",
        choices=("end", "evaluations"),
        scoring=True,
        conditional=True,
    )

    is_language_model = True
    # These are settings only in Seq2SeqSettings.
    output = "sequence"
    loss_on = "target"
    augment = "none"
    teacher_forcing = True
    copy_source = False
    pretrained = None  # type: bool | None

    @property
    def architecture(self) -> str:
        """The name in `ARCHITECTURES`, a user's class or a checkpoint. A study may rename ours."""
        return self.model

    @property
    def reading(self) -> Reading:
        return Reading(output=self.output, keeps_examples=self.metric_reads_example)

    @property
    def decodes(self) -> bool:
        """Whether the scores need every output. Greedy exact match needs only teacher forcing."""
        is_exact = self.output_metric == metrics.EXACT and self.decoding == "greedy"
        return not is_exact or self.max_new_tokens is not None

    def resolved(self) -> Self:
        changes = self._of_model() | self._of_scoring()
        own = {name: value for name, value in changes.items() if name in specs(type(self))}
        return dataclasses.replace(super().resolved(), **own)

    def patch(self) -> int:
        heads = self.heads or 1
        fixed = (
            self.positions == "randomized",  # They are distinct, and stay below 2,048.
            self.positions == "alibi" and heads.bit_count() > 1,  # It has the authors' slopes.
            self.output != "sequence" and self.label_smoothing > 0,  # None goes to the end token.
            self.architecture == "mamba",  # It is Gu and Dao's.
        )
        return super().patch() + sum(fixed)

    def users_code(self) -> dict[str, str]:
        own = {"model": self.model} if user_models.is_named(self.architecture) else {}
        return own | super().users_code()

    def scores_need_training(self) -> bool:
        return self.decode_at == "evaluations"

    def curve_row(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """Where outputs are decoded, they give the accuracies, and teacher forcing exact match."""
        if not self.decodes:
            return row
        return {
            _ACCURACY.sub(f"_{metrics.EXACT}", name).removesuffix(GENERATED): value
            for name, value in row.items()
        }

    @classmethod
    def metric_range(cls, name: str) -> tuple[float, float] | None:
        is_share = "_chance" in name or name.endswith("_cut")
        return (0, 1) if is_share else super().metric_range(name)

    def tokens_of_input(self, text: str, known: Collection[str]) -> list[str]:
        """Splits an input of `predict`. In a generated language an unknown word is a typo."""
        for word in (word for word in text.split() if word not in known):
            hint = did_you_mean(word, known) or f" It knows {', '.join(list(known)[:30])}."
            raise UsageError(f"The model has never seen the word {word!r}.{hint}")
        return text.split()

    def development_metrics(self) -> Sequence[str]:
        return ("id_accuracy", "id_loss", "train_loss")

    @classmethod
    def knobs_of(cls, flag: str, name: str) -> Mapping[str, knobs.Knob]:
        return user_models.fields(name) if flag == "model" and user_models.is_named(name) else {}

    @classmethod
    def check_command(cls, given: Mapping[str, object], runs: Sequence[Any]) -> None:
        """Refuses a field that none of the models has."""
        models = filter(user_models.is_named, {run.architecture for run in runs})
        known = {name for model in models for name in user_models.fields(model)}
        knobs.check_known("model", given, known, "package.module:Class")

    def _of_scoring(self) -> dict[str, Any]:
        flag = "metric" if specs(type(self))["output_metric"].derived else "output_metric"
        metrics.check(flag, self.output_metric)
        if self.output == "values" and self.decodes:
            raise UsageError(
                f"--output=values is scored by its squared error. Leave out --{flag}, --decoding "
                "and --max_new_tokens."
            )
        changes: dict[str, Any] = {
            "metric_reads_example": metrics.reads_example(self.output_metric),
            "temperature": self.temperature if self.decoding == "sample" else 1.0,
        }
        if self.output != "sequence":
            changes["max_new_tokens"] = None
        if not dataclasses.replace(self, **changes).decodes:
            changes["decode_at"] = "end"
        return changes

    def _of_model(self) -> dict[str, Any]:
        """Fills in what the model has by default, and resets the settings that it lacks."""
        name = self.architecture
        if hub.is_named(name):
            changes = self._of_checkpoint()
        elif user_models.is_named(name):
            changes = {**self._of_users_model(), "pretrained": None}
        else:
            changes = {**self._of_our_model(), "pretrained": None}
        own = architecture_of(name)
        if self.is_language_model and not own.decoder_only:
            raise UsageError(
                f"--model={self.model} is an encoder-decoder, and this study needs a model of the "
                f"next token: {', '.join(DECODERS)}, or a class whose __call__ takes only tokens."
            )
        if self.positions and own.style and not own.chooses_positions:
            raise UsageError(
                f"--model={self.model} has positions of its own. Give --positions={self.positions} "
                f"with one of: {', '.join(CHOOSE_POSITIONS)}."
            )
        is_ours = own.style is not None and not hub.is_named(name)
        hidden = None
        if own.feed_forward:
            hidden = self.feed_forward or own.feed_forward * self.width
        changes |= {
            "positions": self.positions or "sinusoid" if own.chooses_positions else None,
            "shared_layers": self.shared_layers and is_ours,
            "copy_source": self.copy_source and is_ours and not own.decoder_only,
            "feed_forward": hidden,
        }
        return changes

    def _of_our_model(self) -> dict[str, Any]:
        name = self.architecture
        if "/" in name:
            raise UsageError(f"--model={shown(name)} is unknown. Put hf: before a checkpoint.")
        if name == self.model and name not in MODELS:
            choices = self.model_names()
            raise UsageError(
                f"--model={shown(name)} is unknown.{did_you_mean(name, choices)} "
                f"Choose from: {', '.join(choices)}, or give package.module:Class."
            )
        if name == "xlstm" and self.width % 2:
            raise UsageError(f"--width={self.width} is odd. Give xlstm an even one.")
        own = architecture_of(name)
        rotary = "rope" in (positions_of(self) or "")
        return {
            "model_fields": (),
            "dropout": self.dropout if own.dropout else 0.0,
            "heads": head_count(self.width, self.heads, rotary) if own.heads else None,
        }

    @classmethod
    def model_names(cls) -> Sequence[str]:
        return DECODERS if cls.is_language_model else MODELS

    def _of_checkpoint(self) -> dict[str, Any]:
        return {
            **t5_checkpoint.sizes(hub.outline(self.model)),
            "model_fields": (),
            "model_digest": hub.digest(self.model),
            "pretrained": self.pretrained is not False,
        }

    def _of_users_model(self) -> dict[str, Any]:
        """Resolves a user's model's fields, which our settings of the same names mirror."""
        mirrors = [name for name in user_models.FOLLOWS_FLAG if name in specs(type(self))]
        shared = {name: getattr(self, name) for name in mirrors}
        fields = user_models.resolve_fields(self.model, self.model_fields, shared)
        mirrored = {name: dict(fields).get(name) for name in shared}
        mirrored["dropout"] = mirrored["dropout"] or 0.0
        return {**mirrored, "model_fields": fields}


@built_in
@dataclasses.dataclass(frozen=True)
class Seq2SeqSettings(SequenceSettings):
    """For any model, and any kind of output."""

    model: str = setting("transformer", model_help(MODELS))
    model_digest: str | None = setting(
        None, "Names a checkpoint's weights.", derived=True, derived_from=["model"]
    )
    pretrained: bool | None = setting(
        None, "Whether an hf: model starts from its checkpoint. By default true.", conditional=True
    )
    copy_source: bool = setting(
        False, "Lets a Transformer's decoder copy words of the input.", conditional=True
    )
    embedding_scale: str | None = setting(
        None,
        "Of csordas_absolute: sinusoids scaled down, neither, or words scaled up. auto is down.",
        choices=EMBEDDING_SCALES,
        conditional=True,
    )
    output: str = setting(
        "sequence",
        "What a target is: a sequence to generate, one label, a tag for each input word, or real "
        "values at each.",
        choices=OUTPUTS,
    )
    loss_on: str = setting(
        "target",
        "A decoder-only model that writes sequences may learn to predict the input too.",
        choices=("target", "all"),
        conditional=True,
    )
    augment: str = setting(
        "none", "An augmentation that is learned from the training pairs alone.", choices=AUGMENTS
    )
    kernel_size: int | None = tunable(
        None,
        "Tokens that the CNN's convolutions span. By default 5.",
        minimum=1,
        maximum=64,
        conditional=True,
    )
    teacher_forcing: bool = tunable(
        True,
        "false trains on the model's own greedy outputs, up to its first end token.",
        conditional=True,
    )

    is_language_model = False

    def _of_model(self) -> dict[str, Any]:
        changes = super()._of_model()
        changes.setdefault(
            "kernel_size", self.kernel_size or _KERNEL_SIZE if self.model == "cnn" else None
        )
        is_absolute = self.model == "csordas_absolute"
        changes["embedding_scale"] = self.embedding_scale or "down" if is_absolute else None
        return changes | self._of_output()

    def _of_output(self) -> dict[str, Any]:
        """Resets what only a generated sequence has."""
        own = architecture_of(self.model)
        if self.output == "sequence":
            return {} if own.decoder_only else {"loss_on": "target"}
        if not own.tags or hub.is_named(self.model):
            raise UsageError(
                f"--model={self.model} only writes sequences. For --output={self.output}, choose "
                "another, such as transformer, lstm or a decoder-only module of your own."
            )
        changes = {"loss_on": "target", "teacher_forcing": True, "copy_source": False}
        return changes | {"label_smoothing": 0.0} if self.output == "values" else changes
