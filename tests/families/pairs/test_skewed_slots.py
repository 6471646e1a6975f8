"""The generator of the study "predictors", and the statistics that it is judged by."""

import collections
import math
import random

import pytest

from examples import skewed_slots
from experiments.entropy.predictors import analysis, design
from sgjax.families import pairs
from sgjax.families.entropy.grammar import VERBS
from tests.families.entropy.oracle import interpret

KNOBS = {"verbs": 8, "rare_share": 0.35, "free_skew": 1, "barred_skew": -2, "repeats": 8}


def verbs_of(source):
    """The barred slot's, and the free slot's."""
    first, second = (word for word in source.split() if word.startswith("verb"))
    return (first, second) if " and " in source else (second, first)


def in_the_studys_words(text):
    names = {f"verb{number}": verb for number, verb in enumerate(VERBS)}
    names |= {name.upper(): verb.upper() for name, verb in names.items()}
    return " ".join(names.get(word, word) for word in text.split())


def test_it_speaks_the_studys_language_and_bars_the_first_verb():
    splits = skewed_slots.generate(random.Random(0), **KNOBS)
    for name, examples in splits.items():
        assert {verbs_of(source)[0] == "verb0" for source, _ in examples} == {name == "ood"}
        for source, target in examples[::25]:
            assert interpret(in_the_studys_words(source)) == in_the_studys_words(target)


def test_the_statistics_are_those_of_their_definitions_and_of_the_design():
    train = skewed_slots.generate(random.Random(3), **KNOBS)["train"]
    found = analysis.statistics(3, **KNOBS)
    uses = [use for source, _ in train for use in enumerate(verbs_of(source))]
    of_verb = collections.Counter(verb for _, verb in uses)
    information = sum(
        count / len(uses) * math.log2(2 * count / of_verb[verb])
        for (_, verb), count in collections.Counter(uses).items()
    )
    assert found["mutual_information"] == pytest.approx(information)
    assert found["renyi_0"] == 3
    assert found["rare_share"] == pytest.approx(0.35)
    planned = design.expected(**KNOBS)
    assert 2 ** found["log2_distinct_rare"] == pytest.approx(planned["distinct_rare"], rel=0.05)
    assert found["renyi_0.5"] == pytest.approx(planned["renyi"], abs=0.1)
    # The audit draws what a run with that seed trains on.
    audit = pairs.audit(
        generator="examples.skewed_slots:generate",
        seed=3,
        slots=r"^(?:.* and )?(?P<free>\w+)",
        **{f"generator.{name}": value for name, value in KNOBS.items()},
    )
    assert found["shannon"] == pytest.approx(audit.slots.entropy[0])
