"""CLEVR's 90 question templates, in nine groups, with phrasings of our own.

A program is written in postfix order. `F` is a slot of optional filters: `F-color` leaves colour
blank, `F=color` has colour alone, and `F!` is not all blank. In a phrasing, `{0}` is the first
slot as a noun phrase, `{0s}` its plural, and `{r0}` the first relation.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from sgjax.families.diversity.attributes import TYPES


class Template(NamedTuple):
    program: str
    phrasings: tuple[str, str]
    differ: tuple[int, int] | None = None  # Two slots that must select different sets.


class _Chain(NamedTuple):
    """A slot, reached from the scene by hops. `one` and `many` describe what it selects."""

    program: str
    one: str
    many: str


def _chain(hops: int, last: str = "F", slot: int = 0, relation: int = 0) -> _Chain:
    """Builds a chain of hops. `slot` and `relation` count those of the program before it."""
    where = "".join(f" {{r{relation + hop}}} the {{{slot + hop}}}" for hop in reversed(range(hops)))
    end = slot + hops
    return _Chain(
        f"scene {'F unique relate ' * hops}{last}", f"{{{end}}}{where}", f"{{{end}s}}{where}"
    )


def _count(program: str, many: str) -> Template:
    return Template(f"{program} count", (f"how many {many} are there", f"count the {many}"))


def _exist(program: str, many: str) -> Template:
    return Template(f"{program} exist", (f"are there any {many}", f"can you see any {many}"))


def _query(program: str, one: str, name: str) -> Template:
    phrasings = (f"what {name} is the {one}", f"the {one} has which {name}")
    return Template(f"{program} unique query_{name}", phrasings)


def _hops(hops: int) -> Iterator[Template]:
    program, _, many = _chain(hops)
    yield from (_count(program, many), _exist(program, many))
    for name in TYPES:
        yield _query(*_chain(hops, f"F-{name}")[:2], name)


def _two_chains(first: int, second: int, last: str = "F") -> tuple[_Chain, _Chain]:
    return _chain(first, last), _chain(second, last, first + 1, first)


def _compare_integer() -> Iterator[Template]:
    words = {
        "equal_integer": ("as many", "as", "the same as"),
        "less_than": ("fewer", "than", "below"),
        "greater_than": ("more", "than", "above"),
    }
    for (hops, differ), function in itertools.product(
        {(0, 0): (0, 1), (1, 0): None, (1, 1): (0, 2)}.items(), words
    ):
        a, b = _two_chains(*hops)
        amount, link, order = words[function]
        phrasings = (
            f"are there {amount} {a.many} {link} {b.many}",
            f"is the number of {a.many} {order} the number of {b.many}",
        )
        yield Template(f"{a.program} count {b.program} count {function}", phrasings, differ)


def _comparison() -> Iterator[Template]:
    plain = itertools.product(TYPES, [(0, 0)])
    for name, hops in (*plain, *itertools.product(TYPES, [(1, 0), (0, 1), (1, 1)])):
        a, b = _two_chains(*hops, f"F-{name}")
        program = f"{a.program} unique query_{name} {b.program} unique query_{name} equal_{name}"
        phrasings = (
            f"does the {a.one} have the same {name} as the {b.one}",
            f"are the {a.one} and the {b.one} alike in {name}",
        )
        yield Template(program, phrasings, (hops[0], sum(hops) + 1))


def _single_and() -> Iterator[Template]:
    both = "scene F unique relate scene F unique relate intersect"
    where = "both {r0} the {0} and {r1} the {1}"
    yield _count(f"{both} F", f"{{2s}} {where}")
    for name in TYPES:
        yield _query(f"{both} F-{name}", f"{{2}} {where}", name)


def _same_relate() -> Iterator[Template]:
    def like(name: str) -> tuple[str, str]:
        return f"scene F-{name} unique same_{name}", f"of the same {name} as the {{0}}"

    for with_slot, ask, name in itertools.product((False, True), (_exist, _count), TYPES):
        program, where = like(name)
        slot, noun = (f" F-{name}!", "{1s}") if with_slot else ("", "things")
        yield ask(program + slot, f"other {noun} {where}")
    for name, asked in itertools.permutations(TYPES, 2):
        program, where = like(name)
        yield _query(f"{program} F-{name}-{asked}", f"other {{1}} {where}", asked)


def _single_or() -> Iterator[Template]:
    def either(a: _Chain, b: _Chain, after: str = "", noun: str = "things") -> Template:
        many = f"{noun} that are either {a.many} or {b.many}"
        return _count(f"{a.program} {b.program} union{after}", many)

    yield either(*_two_chains(0, 0, "F!"))._replace(differ=(0, 1))
    for name in TYPES:
        chains = _two_chains(0, 0, f"F-{name}!")
        yield either(*chains, f" F={name}", "{2s}")._replace(differ=(0, 1))
    for hops in ((1, 0), (0, 1), (1, 1)):
        yield either(*_two_chains(*hops, "F!"))


# In the order of CLEVR's question_family_index.
GROUPS = {
    "compare_integer": tuple(_compare_integer()),
    "comparison": tuple(_comparison()),
    "three_hop": tuple(_hops(3)),
    "single_and": tuple(_single_and()),
    "same_relate": tuple(_same_relate()),
    "single_or": tuple(_single_or()),
    "one_hop": tuple(_hops(1)),
    "two_hop": tuple(_hops(2)),
    "zero_hop": tuple(_hops(0)),
}
TEMPLATES = tuple(itertools.chain(*GROUPS.values()))
