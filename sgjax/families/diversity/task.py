"""One model's run on one held-out pair, with a question-only baseline trained beside it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sgjax.arrays import PyTree, take
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.data.batches import batch_rows
from sgjax.data.vocabulary import UNKNOWN
from sgjax.engine.flat_params import ElementwiseInParts
from sgjax.engine.optim import NetworkTask
from sgjax.engine.task import EarlyStop, batch_size_warnings, named_key
from sgjax.families.diversity import encodings, regions, scoring, splits
from sgjax.families.diversity.attributes import ANSWERS, VALUES, Pair
from sgjax.families.diversity.data import Data, Shown
from sgjax.families.diversity.forms import WORDS
from sgjax.families.diversity.programs import ARITY
from sgjax.families.diversity.questions import Questions
from sgjax.families.diversity.scenes import Scene
from sgjax.families.diversity.settings import DiversitySettings
from sgjax.kernels.losses import cross_entropy
from sgjax.models import activations
from sgjax.models.dropout import DropoutRng
from sgjax.models.visual.cross_modal import CrossModal, QuestionOnly
from sgjax.models.visual.module_network import ModuleNetwork
from sgjax.models.visual.sight import Objects
from sgjax.prng import cheap_key

_MASKED_WORDS = 0.15
_EVALUATION_BATCH = 128
_EXAMPLES = 6
_BRANCHING_GROUPS = {"compare_integer", "comparison", "single_and", "single_or"}
_BASELINE = QuestionOnly(len(WORDS), len(ANSWERS))


@built_in
class DiversityTask(NetworkTask[DiversitySettings]):
    """With `regions`, `shared` is a function from a run's settings to its encoder's weights."""

    draws_on_host = False  # Sampling half a million questions for each run is real work.

    @property
    def model(self) -> ModuleNetwork | CrossModal:
        settings: Any = self.settings
        if settings.model == "tensor_nmn":
            branches = bool(_BRANCHING_GROUPS & set(settings.groups))
            return ModuleNetwork(tuple(ARITY.tolist()), len(ANSWERS), settings.width, branches)
        shape = (settings.width, settings.layers, settings.heads)
        return CrossModal(len(WORDS), len(ANSWERS), len(VALUES) * self._pretrains, *shape)

    @classmethod
    def check(cls, settings: DiversitySettings) -> list[str]:
        return batch_size_warnings(settings.batch_size, _batch_size(settings))

    def early_stopping(self) -> EarlyStop | None:
        rule = super().early_stopping()  # Pretraining does not lower the loss of the answers.
        return rule and rule._replace(after=self.settings.pretrain_steps or 0)

    def prepare(self) -> splits.PairArrays:
        settings = self.settings
        pair = Pair.named(self.settings.pair)
        design = splits.design(pair, settings.diversity or pair.diversity, settings.hold_out)
        return design._replace(encoder=self.shared(settings)) if settings.has_encoder else design

    def data(self, key: jax.Array) -> Data:
        return Data.draw(key, self.settings, self.prepared)

    def init(self, key: jax.Array) -> PyTree:
        ones = jnp.ones((1, 1), jnp.int32)
        key = cheap_key(key)
        scene = Scene(jnp.zeros((1, 1, 4), int), jnp.zeros((1, 1, 2)), 0.0 * ones, ones > 0)
        encoded = regions.blank() if self.settings.has_encoder else None
        seen, _ = self._vision(scene, encoded, encodings.mixer(key), key)
        return {
            "model": self.model.init(key, ones, seen)["params"],
            "question_only": _BASELINE.init(key, ones)["params"],
        }

    def optimizer(self) -> optax.GradientTransformation:
        """Optimizes the model and the baseline apart, so that each is clipped by its own norm."""
        parts = {name: name for name in ("model", "question_only")}
        by_part = optax.partition(dict.fromkeys(parts, super().optimizer()), parts)
        return ElementwiseInParts(*by_part) if self.optimizes_elementwise else by_part

    def loss(self, params: PyTree, data: Data, step: jax.Array, key: jax.Array) -> jax.Array:
        settings = self.settings
        order = named_key(self.settings.seed, "order")

        def batch(name: str) -> Questions:
            questions = data.splits[name].questions
            rows = batch_rows(order, step, len(questions.answer), _batch_size(settings))
            rows %= jnp.maximum(questions.real.sum(), 1)  # Any padding comes last.
            return take(questions, rows)

        asked = batch("train")
        baseline: Any = _BASELINE.apply({"params": params["question_only"]}, asked.text)
        baseline_loss = cross_entropy(baseline, asked.answer).mean()
        for_noise, for_masks = jax.random.split(cheap_key(key))
        pretraining = step < (settings.pretrain_steps or 0)
        if self._pretrains:
            asked = jax.tree.map(
                lambda *both: jnp.where(pretraining, *both), batch("pretrain"), asked
            )
            words = asked.text
            hidden = jax.random.uniform(for_masks, words.shape) < _MASKED_WORDS
            hidden &= pretraining & (words > UNKNOWN)
            asked = asked._replace(text=jnp.where(hidden, UNKNOWN, words))
        shown, encoded = data.shown("train", asked)
        seen, owner = self._vision(shown, encoded, data.mixer, for_noise)
        outputs = self._answer(params, asked, seen, DropoutRng.draw(settings.dropout, key))
        loss = cross_entropy(outputs.answers, asked.answer).mean()
        if self._pretrains:  # On hidden words and on each object's values, and not on answers.
            values = jax.nn.one_hot(shown.values, len(VALUES)).sum(-2)
            labels = jax.nn.one_hot(owner, values.shape[1]) @ values
            counted = (owner >= 0) | (settings.encoding == "rendered")
            grounding = optax.sigmoid_binary_cross_entropy(outputs.labels, labels).sum(-1)
            masked_lm = (cross_entropy(outputs.words, words) * hidden).sum()
            masked_lm /= jnp.maximum(hidden.sum(), 1)
            loss = jnp.where(pretraining, masked_lm + grounding.mean(where=counted), loss)
        # The baseline adds its gradient, but nothing to the value that is reported.
        return loss + (baseline_loss - jax.lax.stop_gradient(baseline_loss))

    def evaluate(
        self, params: PyTree, data: Data
    ) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        row = {}
        last = {}
        logits = self._logits(params, data, ("id", "ood"))
        for name, scores in logits.items():
            asked = data.splits[name].questions
            row[f"{name}_accuracy"] = (scores.argmax(-1) == asked.answer).mean(where=asked.real)
            last[f"{name}_loss"] = cross_entropy(scores, asked.answer).mean(where=asked.real)
        return row | last, logits

    def inspect(self, params: PyTree, data: Data, details: PyTree) -> dict[str, PyTree]:
        logits = details | self._logits(params, data, ("minimal_id", "minimal_ood"))
        answers = {}
        for name, scores in logits.items():
            asked = data.splits[name].questions
            baseline: Any = _BASELINE.apply({"params": params["question_only"]}, asked.text)
            answers[name] = {"real": asked.real, "family": asked.family, "answer": asked.answer}
            answers[name] |= {"model": scores.argmax(-1), "question_only": baseline.argmax(-1)}
        train = data.splits["train"].questions
        scenes, asked = data.splits["ood"]
        return {
            "answers": answers,
            "train_counts": jnp.bincount(train.answer, 1 * train.real, length=len(ANSWERS)),
            "train_questions": train.real.sum(),
            "acceptance_rate": data.acceptance_rate,
            "texts": asked.text[:_EXAMPLES],
            "scenes": take(scenes, asked.scene[:_EXAMPLES]),
        }

    def dataset(self, data: Data) -> dict[str, Shown]:
        """Returns each split's real questions, with what each is asked of."""
        found = {}
        for name, (_, questions) in data.splits.items():
            asked = take(questions, questions.real)
            found[name] = Shown(asked, *data.shown(name, asked))
        return found

    def apply_trained(self, params: PyTree, data: Data, *inputs: Shown) -> activations.Captured:
        """Applies the model to one of the splits of `dataset`."""
        asked, scenes, encoded = inputs[0]
        key = cheap_key(named_key(self.settings.seed, "tests"))
        seen, _ = self._vision(scenes, encoded, data.mixer, key)
        outputs, found = activations.captured(
            self.model, params["model"], self._question(asked), seen
        )
        return outputs.answers, found

    @classmethod
    def summarize(
        cls, settings: DiversitySettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        metrics = scoring.summary(findings["answers"], findings["train_counts"])
        metrics |= {name: value for name, value in curve[-1].items() if name.endswith("_loss")}
        metrics["acceptance_rate"] = round(float(findings["acceptance_rate"]), 4)
        metrics["train_questions"] = int(findings["train_questions"])
        metrics["ood_questions"] = int(findings["answers"]["ood"]["real"].sum())
        ood = findings["answers"]["ood"]
        scenes = findings["scenes"]
        objects = (
            np.dstack([scenes.values, scenes.position, scenes.rotation]).astype(float).round(2)
        )
        examples = [
            {
                "question": WORDS.decode(text[1:]),
                "answer": ANSWERS[ood["answer"][index]],
                "prediction": ANSWERS[ood["model"][index]],
                "objects": json.dumps(objects[index][scenes.present[index]].tolist()),
            }
            for index, text in enumerate(findings["texts"])
            if ood["real"][index]
        ]
        return metrics, {"examples": examples}

    @property
    def _pretrains(self) -> bool:
        return self.settings.model == "lxmert_pretrained"

    def _vision(
        self,
        scenes: Scene,
        encoded: Objects | None,
        mixer: tuple[jax.Array, jax.Array],
        key: jax.Array,
    ) -> tuple[Objects | jax.Array, jax.Array]:
        """Returns the model's input, and the object behind each of its tokens [R, token], or -1."""
        settings = self.settings
        if settings.encoding == "rendered":
            return encodings.images(scenes, settings.picture_width)
        owner = jnp.where(scenes.present, jnp.arange(scenes.present.shape[1]), -1)
        return encoded or encodings.objects(settings.encoding, scenes, mixer, key), owner

    def _answer(
        self,
        params: PyTree,
        asked: Questions,
        seen: Objects | jax.Array,
        rng: DropoutRng | None = None,
    ) -> Any:
        return self.model.apply({"params": params["model"]}, self._question(asked), seen, rng)

    def _question(self, asked: Questions) -> jax.Array:
        question = asked.program if self.settings.model == "tensor_nmn" else asked.text
        return question.astype(jnp.int32)

    def _logits(self, params: PyTree, data: Data, names: Sequence[str]) -> dict[str, jax.Array]:
        """Returns the logits of two splits of one shape, joined to compile the model once."""
        parts = {name: data.splits[name].questions for name in names}
        with_scenes = [(data.shown(name, asked), asked) for name, asked in parts.items()]
        joined = jax.tree.map(lambda *columns: jnp.concatenate(columns), *with_scenes)
        count = len(joined[1].answer)
        key = cheap_key(named_key(self.settings.seed, "tests"))

        def answer(first: jax.Array) -> jax.Array:
            rows = first + jnp.arange(_EVALUATION_BATCH)
            (scenes, encoded), asked = take(joined, rows)
            seen, _ = self._vision(scenes, encoded, data.mixer, jax.random.fold_in(key, first))
            return self._answer(params, asked, seen).answers

        logits = jax.lax.map(answer, jnp.arange(0, count, _EVALUATION_BATCH)).reshape(
            -1, len(ANSWERS)
        )
        border = len(parts[names[0]].answer)
        return dict(zip(names, (logits[:border], logits[border:count]), strict=True))


def _batch_size(settings: DiversitySettings) -> int:
    return min(settings.batch_size, settings.train_size)
