"""The language in plain Python, written from its description and sharing nothing with sgjax."""

import collections
import math

VERBS = ["look", "jump", "run", "walk", "sprint", "crawl", "squat", "lunge"]


def all_commands():
    sides = [f" {how}{side}" for how in ("", "opposite ", "around ") for side in ("left", "right")]
    clauses = [v + d + r for v in VERBS for d in ("", *sides) for r in ("", " twice", " thrice")]
    return {f"{x} {joint} {y}" for x in clauses for y in clauses for joint in ("and", "after")}


def executed_clauses(command):
    if " and " in command:
        return command.split(" and ")
    return command.split(" after ")[::-1]


def interpret(command):
    actions = []
    for clause in executed_clauses(command):
        verb, *rest = clause.split()
        turns = [f"{word[0].upper()}TURN" for word in rest if word in ("left", "right")]
        once = turns * (2 if "opposite" in rest else 1) + [verb.upper()]
        once *= 4 if "around" in rest else 1
        actions += once * (2 if "twice" in rest else 3 if "thrice" in rest else 1)
    return " ".join(actions)


def commands_of(lines):
    return [line.removeprefix("IN: ").split(" OUT: ")[0] for line in lines]


def fillers(lines, slot, constituent="verb"):
    def filler(clause):
        verb, *rest = clause.split()
        repetition = rest.pop() if rest[-1:] in (["twice"], ["thrice"]) else ""
        return {"verb": verb, "direction": " ".join(rest), "repetition": repetition}[constituent]

    return collections.Counter(filler(executed_clauses(c)[slot]) for c in commands_of(lines))


def entropy(counts):
    return -sum(n / counts.total() * math.log2(n / counts.total()) for n in counts.values())
