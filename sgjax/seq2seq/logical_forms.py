"""Whether two logical forms say the same, as ReCOGS has it (Wu, Manning and Potts, 2023)."""

import collections
import itertools
import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

_TOKEN = re.compile(r"[^\W_]+(?:\s*_\s*[^\W_]+)*|\S")
_VARIABLE = re.compile(r"\d+|[a-z](?:_?\d+)?")
_BETWEEN_CONJUNCTS = ("AND", ";")


class _Conjunct(NamedTuple):
    frame: Hashable  # All but its variables.
    variables: tuple[str, ...]


def same_logical_form(a: str, b: str) -> bool:
    """Whether some one-to-one renaming of variables gives both the same set of conjuncts.

    Conjuncts are parted by AND or a semicolon. A variable is an argument such as 7, x _ 7 or e.

    Example:
        same_logical_form("cat ( 4 ) ; agent ( 9 , 4 )", "agent ( 0 , 1 ) AND cat ( 1 )")  # True
    """
    return _match(_parse(a), _parse(b))


def _parse(text: str) -> set[_Conjunct]:
    tokens, found = ["".join(token.split()) for token in _TOKEN.findall(text)], set[_Conjunct]()
    while tokens[:1] == ["LAMBDA"] and tokens[2:3] == ["."]:  # Their order does count.
        found.add(_Conjunct(("LAMBDA", len(found)), (tokens[1],)))
        del tokens[:3]
    frame: list[str | None] = []
    variables: list[str] = []
    for before, token, after in zip(
        ["", *tokens], [*tokens, ";"], [*tokens[1:], "", ""], strict=False
    ):
        if token in _BETWEEN_CONJUNCTS:
            found.add(_Conjunct(tuple(frame), tuple(variables)))
            frame, variables = [], []
        elif before in ("(", ",") and after in (")", ",") and _VARIABLE.fullmatch(token):
            frame.append(None)
            variables.append(token)
        else:
            frame.append(token)
    return found


def _match(first: set[_Conjunct], second: set[_Conjunct]) -> bool:
    """Matches two sets of conjuncts by connected component, so many alike cost no search."""
    ours, theirs = _parts(first), _parts(second)
    if len(first) != len(second) or len(ours) != len(theirs):
        return False
    for part in ours:
        counterpart = next((other for other in theirs if _match_connected(part, other)), None)
        if counterpart is None:
            return False
        theirs.remove(counterpart)
    return True


def _match_connected(first: set[_Conjunct], second: set[_Conjunct]) -> bool:
    """Names the variables whose role is unique or, if none is, tries each partner for one."""
    frames = (collections.Counter(conjunct.frame for conjunct in side) for side in (first, second))
    if next(frames) != next(frames):
        return False
    ours, theirs = _by_role(first, second)
    if {role: len(names) for role, names in ours.items()} != {r: len(n) for r, n in theirs.items()}:
        return False
    if not ours:
        return True
    if unique := [role for role, names in ours.items() if len(names) == 1]:
        fixed = ({side[role][0]: role for role in unique} for side in (ours, theirs))
        return _match(*map(_named, (first, second), fixed))
    role = min(ours, key=lambda role: len(ours[role]))
    named = _named(first, {ours[role][0]: role})
    return any(_match(named, _named(second, {partner: role})) for partner in theirs[role])


def _by_role(*sides: set[_Conjunct]) -> list[dict[int, list[str]]]:
    """Each side's variables, told apart by colour refinement. Equal numbers are equal roles."""
    roles = [{name: 0 for conjunct in side for name in conjunct.variables} for side in sides]
    frames = collections.defaultdict[Hashable, int](itertools.count().__next__)
    count = -1
    while True:
        numbers = collections.defaultdict[Hashable, int](itertools.count().__next__)
        for side, role in zip(sides, roles, strict=True):
            uses = collections.defaultdict(list)
            for frame, variables in side:
                for place, name in enumerate(variables):
                    uses[name].append((frames[frame], place, *map(role.get, variables)))
            role |= {name: numbers[role[name], *sorted(used)] for name, used in uses.items()}
        if len(numbers) == count:
            break
        count = len(numbers)
    grouped: list[dict[int, list[str]]] = [{} for _ in sides]
    for role, groups in zip(roles, grouped, strict=True):
        for name, number in role.items():
            groups.setdefault(number, []).append(name)
    return grouped


def _named(conjuncts: Iterable[_Conjunct], names: dict[str, int]) -> set[_Conjunct]:
    """Replaces these variables with constants."""
    return {
        _Conjunct(
            (frame, *map(names.get, variables)), tuple(v for v in variables if v not in names)
        )
        for frame, variables in conjuncts
    }


def _parts(conjuncts: set[_Conjunct]) -> list[set[_Conjunct]]:
    parts: list[tuple[set[str], set[_Conjunct]]] = []
    for conjunct in conjuncts:
        names, members = set(conjunct.variables), {conjunct}
        apart = [part for part in parts if names.isdisjoint(part[0])]
        for other_names, others in (p for p in parts if not p[0].isdisjoint(conjunct.variables)):
            names |= other_names
            members |= others
        parts = [*apart, (names, members)]
    return [members for _, members in parts]
