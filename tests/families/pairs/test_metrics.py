import itertools
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgjax.families.pairs import same_logical_form
from sgjax.seq2seq import metrics
from tests.helpers import reference_file

conjuncts = st.lists(
    st.tuples(
        st.sampled_from("pq"), st.lists(st.integers(0, 4), min_size=1, max_size=2).map(tuple)
    ),
    min_size=1,
    max_size=6,
)


def written(form):
    return " AND ".join(f"{name} ( {' , '.join(map(str, used))} )" for name, used in form)


def renamed(form, names):
    return [(name, tuple(names[v] for v in used)) for name, used in form]


@settings(max_examples=300)
@given(conjuncts, st.permutations(range(5)), st.randoms(), st.integers(0, 2))
def test_equivalence_is_that_of_trying_every_renaming(form, names, rng, changes):
    other = renamed(rng.sample(form, len(form)), names)
    for place in rng.choices(range(len(other)), k=changes):
        name, used = other[place]
        other[place] = name, (*used[1:], rng.randrange(5))
    every = ({*renamed(other, each)} for each in itertools.permutations(range(5)))
    assert same_logical_form(written(form), written(other)) == ({*form} in every)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("* cat ( 3 ) ; run ( 1 ) AND agent ( 1 , 3 )", "agent(0,9) AND run(0); *cat(9)", True),
        ("* cat ( 3 )", "cat ( 3 )", False),
        ("cat ( 1 ) AND dog ( 2 )", "cat ( 1 ) AND dog ( 1 )", False),
        ("eat . agent ( x _ 1 , Emma )", "eat . agent ( x _ 7 , Emma )", True),
        ("eat . agent ( x _ 1 , Emma )", "eat . agent ( x _ 1 , Liam )", False),
        ("LAMBDA a . LAMBDA e . go ( e , a )", "LAMBDA b . LAMBDA a . go ( a , b )", True),
        ("LAMBDA a . LAMBDA e . go ( e , a )", "LAMBDA a . LAMBDA e . go ( a , e )", False),
        ("", "cat ( 1 )", False),
        ("cat ( 1", "cat ( 1 )", False),
    ],
)
def test_forms_of_cogs_and_recogs(first, second, same):
    assert same_logical_form(first, second) == same_logical_form(second, first) == same


def test_many_alike_variables_need_no_search():
    """Trying renamings would never end on these, so ending at all is the test."""

    def rings(*sizes):
        starts = itertools.accumulate(sizes, initial=0)
        edges = [
            (start + i, start + (i + 1) % size)
            for start, size in zip(starts, sizes, strict=False)
            for i in range(size)
        ]
        return written([("on", e) for e in edges] + [("in", (999, a)) for a, _ in edges])

    assert same_logical_form(rings(*[3] * 12, 6), rings(6, *[3] * 12))
    assert not same_logical_form(rings(*[3] * 12, 6), rings(*[3] * 14))


def test_the_real_forms_equal_themselves_renamed_and_shuffled_and_not_their_neighbours():
    lines = reference_file("pairs/recogs/dev.tsv").read_text().splitlines()
    forms, rng = sorted((line.split("\t")[1] for line in lines), key=len)[-200:], random.Random(0)
    for form, neighbour in itertools.pairwise(forms):
        parts = re.split(" AND | ; ", re.sub(r"\d+", lambda n: str(99 - int(n[0])), form))
        assert same_logical_form(form, " AND ".join(rng.sample(parts, len(parts))))
        assert not same_logical_form(form, neighbour)


def test_token_accuracy_counts_missing_and_extra_tokens_as_wrong():
    outputs = ["a b c d", "a", "a x c d e f g h", ""]
    found = metrics.scores("token_accuracy", outputs, ["a b c d"] * 4)
    assert found.tolist() == [1, 0.25, 0.375, 0]
