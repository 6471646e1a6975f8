"""The entropy study's commands, with both slots skewed and the rare examples repeated.

python -m launch.dataset_sweep --generator=examples.skewed_slots:generate --generator.repeats=1,16

In training the first verb never fills the barred slot, which is executed first. At test it always
does. An example is rare if its other slot, the free one, has any verb but the first.
"""

import functools
import itertools

DIRECTIONS = {  # V stands for the verb's action.
    "": "V",
    "left": "LTURN V",
    "right": "RTURN V",
    "opposite left": "LTURN LTURN V",
    "opposite right": "RTURN RTURN V",
    "around left": "LTURN V " * 4,
    "around right": "RTURN V " * 4,
}
REPETITIONS = {"": 1, "twice": 2, "thrice": 3}
TRAINED, TESTED = 6000, 1000
EVEN_SHARE = 0.3  # Of the barred slot, so that training shows what every verb means.


@functools.cache
def clauses(verb):
    """The words and the actions of each clause with this verb."""
    found = []
    for direction, repetition in itertools.product(DIRECTIONS, REPETITIONS):
        words = f"verb{verb} {direction} {repetition}".split()
        once = DIRECTIONS[direction].replace("V", f"VERB{verb}").split()
        found.append((" ".join(words), " ".join(once * REPETITIONS[repetition])))
    return found


def command(rng, barred_verb, free_verb):
    first, first_actions = rng.choice(clauses(barred_verb))
    second, second_actions = rng.choice(clauses(free_verb))
    words = f"{first} and {second}" if rng.random() < 0.5 else f"{second} after {first}"
    return words, f"{first_actions} {second_actions}"


def zipf(count, exponent):
    """Shares that fall with the rank. Under a negative exponent they come in reverse."""
    weights = [rank ** -abs(exponent) for rank in range(1, count + 1)]
    shares = [weight / sum(weights) for weight in weights]
    return shares[::-1] if exponent < 0 else shares


def generate(rng, verbs=8, rare_share=0.5, free_skew=0.0, barred_skew=0.0, repeats=1):
    """The skews are the exponents of the other verbs' shares in each slot.

    Under a positive `barred_skew` both slots favour the same verbs, and under a negative one
    different ones. Each rare example occurs about `repeats` times.
    """
    others = range(1, verbs)
    in_free = zipf(len(others), free_skew)
    in_barred = [
        EVEN_SHARE / len(others) + (1 - EVEN_SHARE) * share
        for share in zipf(len(others), barred_skew)
    ]

    def commands(free_verbs):
        barred_verbs = rng.choices(others, in_barred, k=len(free_verbs))
        return [command(rng, *both) for both in zip(barred_verbs, free_verbs, strict=True)]

    def drawn(size, repeats):
        rare = round(rare_share * size)
        distinct = commands(rng.choices(others, in_free, k=max(1, round(rare / repeats))))
        repeated = list(itertools.islice(itertools.cycle(distinct), rare))
        return commands([0] * (size - rare)) + repeated

    return {
        "train": drawn(TRAINED, repeats),
        "id": drawn(200, 1),
        "ood": [command(rng, 0, rng.randrange(verbs)) for _ in range(TESTED)],
    }
