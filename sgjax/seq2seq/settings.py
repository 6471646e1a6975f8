"""The settings of an encoder-decoder and its optimiser."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from sgjax.config import knobs
from sgjax.config.built_in import built_in
from sgjax.config.settings import setting
from sgjax.engine.optim import tunable
from sgjax.errors import UsageError, did_you_mean, shown
from sgjax.models import hub, t5_checkpoint
from sgjax.models.attention import head_count
from sgjax.models.recurrent import CELLS
from sgjax.seq2seq import user_models
from sgjax.seq2seq.architectures import (
    MODELS,
    TRANSFORMERS,
    StyleSettings,
    is_decoder_only,
    positions_of,
)
from sgjax.seq2seq.augmentation import AUGMENTS
from sgjax.seq2seq.outputs import OUTPUTS

_KERNEL_SIZE = 5


def model_help(models: Sequence[str]) -> str:
    return (
        f"Architectures: {', '.join(models)}; your own, as package.module:Class; or a T5 "
        "checkpoint, as hf:NAME or hf:FOLDER."
    )


@built_in
@dataclasses.dataclass(frozen=True)
class Seq2SeqSettings(StyleSettings):
    model: str = setting("transformer", model_help(MODELS))
    model_fields: tuple[tuple[str, Any], ...] = tunable(
        (), "Sets a field of your own model.", prefix="model."
    )
    model_digest: str | None = setting(
        None, "Names a checkpoint's weights.", derived=True, derived_from=["model"]
    )
    pretrained: bool | None = setting(
        None, "Whether an hf: model starts from its checkpoint. By default true.", conditional=True
    )
    output: str = setting(
        "sequence",
        "What a target is: a sequence to generate, one label, or a tag for each input word.",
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
    label_smoothing: float = tunable(
        0.0, "Share of each label spread over the vocabulary.", traced=True, minimum=0, below=1
    )
    teacher_forcing: bool = tunable(
        True,
        "false trains on the model's own greedy outputs, up to its first end token.",
        conditional=True,
    )

    def resolved(self) -> Self:
        if hub.is_named(self.model):
            changes = self._of_checkpoint()
        elif user_models.is_named(self.model):
            changes = {**self._of_users_model(), "pretrained": None}
        else:
            changes = {**self._of_our_model(), "pretrained": None}
        changes |= self.style_changes() | self._of_output()
        return dataclasses.replace(super().resolved(), **changes)

    def patch(self) -> int:
        heads = self.heads or 1
        fixed = (
            self.positions == "randomized",  # They are distinct, and stay below 2,048.
            self.positions == "alibi" and heads.bit_count() > 1,  # It has the authors' slopes.
            self.output != "sequence" and self.label_smoothing > 0,  # None goes to the end token.
        )
        return super().patch() + sum(fixed)

    def users_code(self) -> dict[str, str]:
        own = {"model": self.model} if user_models.is_named(self.model) else {}
        return own | super().users_code()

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
        models = filter(user_models.is_named, {run.model for run in runs})
        known = {name for model in models for name in user_models.fields(model)}
        knobs.check_known("model", given, known, "package.module:Class")

    def _of_our_model(self) -> dict[str, Any]:
        if "/" in self.model:
            raise UsageError(
                f"--model={shown(self.model)} is unknown. Put hf: before a checkpoint."
            )
        if self.model not in MODELS:
            raise UsageError(
                f"--model={shown(self.model)} is unknown.{did_you_mean(self.model, MODELS)} "
                f"Choose from: {', '.join(MODELS)}, or give package.module:Class."
            )
        if self.model == "xlstm" and self.width % 2:
            raise UsageError(f"--width={self.width} is odd. Give xlstm an even one.")
        has_heads = self.model in (*TRANSFORMERS, "xlstm")
        rotary = "rope" in (positions_of(self) or "")
        return {
            "model_fields": (),
            "dropout": 0.0 if self.model in ("mamba", "xlstm") else self.dropout,
            "heads": head_count(self.width, self.heads, rotary) if has_heads else None,
            "kernel_size": self.kernel_size or _KERNEL_SIZE if self.model == "cnn" else None,
        }

    def _of_output(self) -> dict[str, Any]:
        """Resets what only a generated sequence has."""
        decoder_only = is_decoder_only(self.model)
        if self.output == "sequence":
            return {} if decoder_only else {"loss_on": "target"}
        if not decoder_only and self.model not in (*TRANSFORMERS, *CELLS):
            raise UsageError(
                f"--model={self.model} only writes sequences. For --output={self.output}, choose "
                "another, such as transformer, lstm or a decoder-only module of your own."
            )
        return {"loss_on": "target", "teacher_forcing": True, "copy_source": False}

    def _of_checkpoint(self) -> dict[str, Any]:
        return {
            **t5_checkpoint.sizes(hub.outline(self.model)),
            "model_fields": (),
            "kernel_size": None,
            "model_digest": hub.digest(self.model),
            "pretrained": self.pretrained is not False,
        }

    def _of_users_model(self) -> dict[str, Any]:
        """Resolves a user's model's fields, which our settings of the same names mirror."""
        shared = {name: getattr(self, name) for name in user_models.FOLLOWS_FLAG}
        fields = user_models.resolve_fields(self.model, self.model_fields, shared)
        mirrored = {name: dict(fields).get(name) for name in shared}
        mirrored["dropout"] = mirrored["dropout"] or 0.0
        return {**mirrored, "model_fields": fields}
