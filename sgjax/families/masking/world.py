"""Twelve affine maps modulo 17, and which of their compositions are trained on."""

import functools
import itertools
import random
from typing import NamedTuple

MODULUS = 17
OPERATIONS = 12
Map = tuple[int, int]  # (a, b) of x → ax + b.
Program = tuple[int, ...]  # Operations, applied from left to right.
_IDENTITY = (1, 0)
# Marincat's first study, which is world 0.
_PUBLISHED_A = (9, 13, 11, 2, 8, 4, 2, 1, 13, 7, 12, 11)
_PUBLISHED_B = (7, 13, 4, 12, 5, 15, 9, 5, 8, 7, 7, 3)
_PUBLISHED_SPLIT_SEED = 2203
_RESERVED_MAPS = 18
_RESERVED = {2: 29, 3: 200}
_TESTED = {2: 12, 3: 60}


class World(NamedTuple):
    """The programs are listed by depth.

    Attributes:
        novel: The larger bank: all that are neither trained nor tested and whose map is new.
    """

    maps: tuple[Map, ...]
    train: dict[int, list[Program]]
    test: dict[int, list[Program]]
    novel: dict[int, list[Program]]

    def map_of(self, program: Program) -> Map:
        a, b = _IDENTITY
        for scale, shift in (self.maps[operation] for operation in program):
            a, b = scale * a % MODULUS, (scale * b + shift) % MODULUS
        return a, b

    def trained_maps(self, depths: tuple[int, ...] = (2, 3)) -> set[Map]:
        return {self.map_of(program) for depth in depths for program in self.train[depth]}


@functools.cache
def world(number: int) -> World:
    draw = random.Random(number or _PUBLISHED_SPLIT_SEED)
    others = sorted(set(itertools.product(range(1, MODULUS), range(MODULUS))) - {_IDENTITY})
    published = zip(_PUBLISHED_A, _PUBLISHED_B, strict=True)
    maps = tuple(draw.sample(others, OPERATIONS) if number else published)
    every = {n: list(itertools.product(range(OPERATIONS), repeat=n)) for n in range(4)}
    made = World(maps, {0: every[0], 1: every[1]}, {}, {})
    reachable = sorted({made.map_of(program) for program in every[3]} - {_IDENTITY, *maps})
    barred = set(draw.sample(reachable, _RESERVED_MAPS))
    reserved: dict[int, list[Program]] = {}
    for depth in (2, 3):
        shorter = set(made.train[depth - 1])
        left = [
            p for p in every[depth] if made.map_of(p) not in barred and {p[1:], p[:-1]} <= shorter
        ]
        reserved[depth] = draw.sample(left, _RESERVED[depth])
        left = sorted(set(left) - set(reserved[depth]))
        made.test[depth] = sorted(draw.sample(left, _TESTED[depth]))
        made.train[depth] = sorted(set(left) - set(made.test[depth]))
    seen = made.trained_maps((0, 1, 2, 3))
    held = {*reserved[2], *reserved[3]}
    for depth in (2, 3):
        apart = (p for p in every[depth] if {p, p[1:], p[:-1]} & held or made.map_of(p) in barred)
        made.novel[depth] = [program for program in apart if made.map_of(program) not in seen]
    return made
