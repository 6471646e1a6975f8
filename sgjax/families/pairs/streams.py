"""Training examples that a user's function draws afresh at each step."""

import dataclasses
import hashlib
import itertools
import random
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from sgjax.config import user_code
from sgjax.data.examples import Examples
from sgjax.data.vocabulary import EOS, UNKNOWN, Vocabulary
from sgjax.errors import UsageError
from sgjax.families.pairs.examples import Example, parsed

SAMPLE_SIZE = 1024


@dataclasses.dataclass(frozen=True)
class Stream:
    """Each step has a generator of its own, so a run can resume at any."""

    name: str
    function: Callable[[random.Random, int], Any]
    seed: int
    characters: bool
    steps: int
    batch_size: int

    def batch(self, step: int) -> list[Example]:
        return self._draw(f"{self.seed}/{step}", step, self.batch_size)

    def fresh(self, count: int) -> list[Example]:
        """Further examples like those of the last step."""
        return self._draw(f"{self.seed}/id", self.steps - 1, count)

    def _draw(self, seed: str, step: int, count: int) -> list[Example]:
        rng = random.Random(seed)
        where = f"fails with seed={self.seed} at step {step}"
        with user_code.wrap_user_errors("generator", self.name, where):
            drawn = [self.function(rng, step) for _ in range(count)]
        try:
            examples = [parsed(example, self.characters) for example in drawn]
        except ValueError as error:
            raise self._fault(step, str(error)) from None
        if any(example.answers[1:] for example in examples):
            raise self._fault(step, "it has several answers. Return one of them.")
        return examples

    def _fault(self, step: int, complaint: str) -> UsageError:
        return UsageError(f"--generator={self.name}, train at step {step}: {complaint}")

    def survey(self, tested: Container[str]) -> tuple[str, list[Example]]:
        """Draws it all once. Returns its digest, and examples that can stand for it in planning.

        Those are an even sample, and then the first with each word, each length, each value of an
        attribute and each of the `tested` inputs. Their number does not grow with the steps.
        """
        digest, first = hashlib.sha256(), self.batch(0)
        stride = -(-self.steps * self.batch_size // SAMPLE_SIZE)
        sample, rare = list[Example](), list[Example]()
        inputs, outputs, facts = set[str](), set[str](), set[tuple]()
        for step in range(self.steps):
            batch = self.batch(step) if step else first
            sample += batch[-step * self.batch_size % stride :: stride]
            texts = []
            for example in batch:
                source, target = example.source.split(), example.answers[0].split()
                texts += [text := " ".join(source), answer := " ".join(target)]
                own: list[tuple] = [(0, len(source)), (1, len(target)), *example.attributes.items()]
                own += [(2, text, answer)] if text in tested else []
                known = inputs.issuperset(source) and outputs.issuperset(target)
                if not (known and facts.issuperset(own)):
                    inputs.update(source)
                    outputs.update(target)
                    facts.update(own)
                    rare.append(example)
            digest.update("\n".join([*texts, "\t"]).encode(errors="surrogatepass"))
            if len(rare) > 100 * SAMPLE_SIZE:
                raise self._fault(step, "it has too many words or attribute values. Round those.")
        if self.batch(0) != first:
            raise self._fault(
                0, "it gives other examples each time. Draw only from its arguments, rng and step."
            )
        return "d" + digest.hexdigest()[:15], sample + rare

    def encoded(
        self, vocabulary: Vocabulary, widths: Sequence[int], steps: Sequence[int]
    ) -> Examples:
        """Returns tokens [step, example, width]."""
        examples = [example for step in steps for example in self.batch(step)]
        texts = [example.source for example in examples], [e.answers[0] for e in examples]
        sides = []
        for side, width in zip(texts, widths, strict=True):
            words = list(map(str.split, side))
            ids, lengths = vocabulary.encode(itertools.chain(*words)), np.array([*map(len, words)])
            if lengths.max() >= width or UNKNOWN in ids:
                raise self._fault(
                    steps[0],
                    "an example is longer, or has other words, than when the sweep began. Draw "
                    "only from rng and step, and run the command again.",
                )
            rows = np.zeros((len(words), width), np.uint16)
            rows[np.arange(width) < lengths[:, None]] = ids
            rows[np.arange(len(rows)), lengths] = EOS
            sides.append(rows.reshape(len(steps), -1, width))
        return Examples(*sides)  # type: ignore[arg-type]
