"""One society's run. Its twin differs in `prepared`, which holds the arm's rules."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sgjax.arrays import PyTree, take
from sgjax.config.built_in import built_in
from sgjax.config.runs import Row
from sgjax.engine.flat_params import ElementwiseInParts
from sgjax.engine.optim import NetworkTask
from sgjax.engine.task import named_key
from sgjax.errors import UsageError
from sgjax.families.masking import audit, episodes, scoring, tiny_base
from sgjax.families.masking.episodes import Episodes, running_values
from sgjax.families.masking.scoring import Trial
from sgjax.families.masking.sentences import PHRASINGS, TINY, text
from sgjax.families.masking.settings import MaskingSettings
from sgjax.families.masking.society import Rules, Society, Transplant
from sgjax.families.masking.world import MODULUS, World, world
from sgjax.kernels.losses import cross_entropy
from sgjax.models import activations, hub
from sgjax.models.language import llama_checkpoint
from sgjax.prng import cheap_key

_AUXILIARY_WEIGHT = 0.5
_AUXILIARY_FADES = (0.2, 0.5)  # It fades between these shares of the steps.
_EVALUATION_BATCH = 4 * MODULUS

Data = tuple[jax.Array, Rules]  # The key of the training stream, and the arm's rules.


@built_in
class MaskingTask(NetworkTask[MaskingSettings]):
    """`shared` is the base's parameters."""

    held_share = 0.25

    @property
    def society(self) -> Society:
        s = self.settings
        tiny = s.base == TINY
        model = tiny_base.network(s) if tiny else llama_checkpoint.network(hub.folder(s.base))
        words = text(s.base, s.world)
        return Society(model, self.shared, words, s.headers, s.write_scale, s.readout_scale)

    @property
    def world(self) -> World:
        return world(self.settings.world)

    def prepare(self) -> Rules:
        return Rules.of(self.settings.arm)

    def data(self, key: jax.Array) -> Data:
        return jax.random.key_data(key), self.prepared

    def init(self, key: jax.Array) -> PyTree:
        settings = self.settings
        return self.society.initial(cheap_key(key), settings.rank, settings.adapt_feed_forward)

    def optimizer(self) -> optax.GradientTransformation:
        settings = self.settings

        def at(peak: float, decay: float) -> optax.GradientTransformation:
            return self.chosen_optimizer(lambda step: peak * self.rate_factor(step), decay)

        parts = {
            "adapter": at(settings.adapter_rate, 0),
            "relay": at(settings.learning_rate, settings.weight_decay),
        }
        clip = optax.clip_by_global_norm(settings.clip_norm)
        by_part = optax.partition(parts, {name: name for name in parts})
        chained = optax.chain(clip, by_part)
        return ElementwiseInParts(*chained) if self.optimizes_elementwise else chained

    def loss(
        self, params: PyTree, data: Data, step: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        society = dataclasses.replace(self.society, unrolled=self.settings.base == TINY)
        batch = self.batch(data, step)
        packet = society.packets(params, batch, data[1])[-1]
        answers = running_values(self.world, batch)[:, -1]
        direct = packet.reshape(len(packet), -1) @ params["relay"]["auxiliary"]
        main, auxiliary = (
            cross_entropy(logits, answers).mean()
            for logits in (society.logits(params, packet), direct)
        )
        start, end = _AUXILIARY_FADES
        fade = jnp.clip((end - step / self.steps_of_run) / (end - start), 0, 1)
        return main + _AUXILIARY_WEIGHT * fade * auxiliary, jnp.column_stack(batch)

    def batch(self, data: Data, step: jax.Array) -> Episodes:
        key = jax.random.fold_in(jax.random.wrap_key_data(data[0], impl="threefry2x32"), step)
        return episodes.draw(
            cheap_key(key), self.world, self.settings.batch_size, PHRASINGS["train"]
        )

    def evaluate(self, params: PyTree, data: Data) -> dict[str, jax.Array]:
        right = self._play(self.society, params, data[1], scoring.watched(self.settings))
        return {name: marks.mean() for name, marks in right.items()}

    def inspect(self, params: PyTree, data: Data, details: PyTree) -> dict[str, PyTree]:
        settings = self.settings
        society = self.society
        rules = data[1]
        trials = scoring.final(settings)
        # Under the other mask, a restricted cell meets foreign headers too.
        crossable = (
            dataclasses.replace(society, headers="all") if settings.headers == "own" else society
        )
        audited = jax.tree.map(
            jnp.asarray, episodes.banks(settings.world, settings.test_size)["audit"]
        )
        packets = society.packets(params, audited, rules).swapaxes(0, 1)
        values = running_values(self.world, audited)
        correct = society.logits(params, packets[:, -1]).argmax(-1) == values[:, -1]

        def answer(played: Episodes, transplant: Transplant) -> jax.Array:
            packet = society.packets(params, played, rules, transplant)[-1]
            return society.logits(params, packet).argmax(-1)

        key = cheap_key(named_key(0, "audit"))
        found = audit.intervene(
            key,
            self.world,
            audited,
            packets,
            correct,
            lambda *columns: _in_batches(answer, *columns),
        )
        marked = trials.get("marker")
        return {
            "right": self._play(crossable, params, rules, trials),
            "marker_answers": marked and running_values(self.world, marked.episodes)[:, -1],
            "audit": {**found, "packets": packets, "values": values},
        }

    def dataset(self, data: Data) -> dict[str, Episodes]:
        settings = self.settings
        if episodes.seal(settings.world, settings.test_size) != settings.seal:
            raise UsageError(
                "This NumPy draws other test banks than the run had. Install the version that "
                "its manifest.json names."
            )
        return episodes.banks(settings.world, settings.test_size)

    def apply_trained(self, params: PyTree, data: Data, *inputs: Episodes) -> activations.Captured:
        """Applies the society to one of its banks."""
        packets = self.society.packets(params, Episodes(*inputs[0]), data[1])
        return self.society.logits(params, packets[-1]), {"packets": packets.swapaxes(0, 1)}

    @classmethod
    def summarize(
        cls, settings: MaskingSettings, curve: Sequence[Row], findings: PyTree
    ) -> tuple[Row, Mapping[str, Sequence[Row]]]:
        metrics = scoring.summary(settings, findings["right"], findings["marker_answers"])
        audited, tables = audit.summary(findings["audit"])
        return metrics | audited | {"train_loss": curve[-1]["train_loss"]}, tables

    def _play(
        self, society: Society, params: PyTree, rules: Rules, trials: Mapping[str, Trial]
    ) -> dict[str, jax.Array]:
        """Returns whether each episode of each trial is answered correctly, in one program."""
        played = jax.tree.map(
            lambda *parts: np.concatenate(parts), *(t.episodes for t in trials.values())
        )
        sizes = [len(trial.episodes.value) for trial in trials.values()]
        cut, crossed, reordered = np.repeat([t[1:] for t in trials.values()], sizes, 0).T

        def answer(
            batch: Episodes, cut: jax.Array, crossed: jax.Array, reordered: jax.Array
        ) -> jax.Array:
            changed = rules._replace(
                restricted=rules.restricted ^ crossed, shuffled=rules.shuffled | reordered, cut=cut
            )
            return society.logits(params, society.packets(params, batch, changed)[-1]).argmax(-1)

        answers = _in_batches(answer, played, cut, crossed, reordered)
        right = answers == running_values(self.world, played)[:, -1]
        return dict(zip(trials, jnp.split(right, np.cumsum(sizes)[:-1]), strict=True))


def _in_batches(function: Callable[..., jax.Array], *columns: PyTree) -> jax.Array:
    count = len(jax.tree.leaves(columns)[0])
    batches = -(-count // _EVALUATION_BATCH)
    rows = np.resize(np.arange(count), (batches, -(-count // batches)))
    return jax.lax.map(lambda batch: function(*batch), take(columns, rows)).ravel()[:count]
