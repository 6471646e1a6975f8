"""Counts the kernels of a compiled GPU program, and the bytes that they move, from its text."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(r"(ENTRY )?%([\w.-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+?(\d+)\w*)\[([\d,]*)\]")
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_PARTIAL_READS = {"slice", "dynamic-slice", "gather"}
_IN_PLACE = "dynamic-update-slice"
_CALLS = ("branch_computations", "true_computation", "false_computation", "to_apply")
_SAME_ELEMENTS = {"bitcast", "convert"}


class Kernel(NamedTuple):
    name: str
    bytes: int  # Read and written.


class _Instruction(NamedTuple):
    name: str
    bytes: int  # Of its result.
    operation: str
    operands: list[str]
    attributes: str

    def calls(self, role: str) -> list[str]:
        found = re.search(rf"\b{role}=(\{{.*?\}}|%[\w.-]+)", self.attributes)
        return re.findall(r"%([\w.-]+)", found[1]) if found else []


class Module:
    """The text of `compiled.as_text()`."""

    def __init__(self, text: str) -> None:
        self._computations: dict[str, dict[str, _Instruction]] = {}
        for line in text.splitlines():
            if header := _HEADER.match(line):
                instructions = self._computations[header[2]] = {}
                if header[1]:
                    self._entry = header[2]
            elif self._computations and (found := _INSTRUCTION.match(line)):
                name, shape, operation, operands, attributes = found.groups("")
                if operation == "custom-call":  # Scratch space comes last, and is not all touched.
                    shape = re.sub(r", s8\[\d+\]\{0\}\)$", ")", shape)
                named = re.findall(r"%([\w.-]+)", operands)
                instructions[name] = _Instruction(name, _size(shape), operation, named, attributes)

    def step(self) -> list[Kernel]:
        """Returns the launches of one turn of the program's largest loop."""
        entry = self._computations[self._entry].values()
        bodies = [body for instruction in entry for body in instruction.calls("body")]
        return max((list(self._launches(body)) for body in bodies), key=len, default=[])

    def _launches(self, computation: str) -> Iterator[Kernel]:
        instructions = self._computations[computation]
        for instruction in instructions.values():
            if instruction.operation == "while":
                turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', instruction.attributes)
                (body,) = instruction.calls("body")
                yield from list(self._launches(body)) * (int(turns[1]) if turns else 1)
            elif instruction.operation in ("conditional", "call"):
                called = [name for role in _CALLS for name in instruction.calls(role)]
                yield from max((list(self._launches(name)) for name in called), key=len)
            elif instruction.operation not in _NO_KERNEL and "-done" not in instruction.operation:
                yield Kernel(instruction.name, self._moved(instruction, instructions))

    def _moved(self, kernel: _Instruction, around: dict[str, _Instruction]) -> int:
        if kernel.operation.startswith("fusion"):  # It may run on a stream of its own.
            (fused,) = kernel.calls("calls")
            inside = self._computations[fused]
            return _written(next(reversed(inside.values())), inside) + sum(self._reads(fused))
        read = kernel.operands[1:] if kernel.operation == _IN_PLACE else kernel.operands
        return _written(kernel, around) + sum(around[name].bytes for name in read)

    def _reads(self, fused: str) -> list[int]:
        """Returns how much a fusion reads of each operand: all of it, or its slices."""
        inside = self._computations[fused].values()

        def share(array: _Instruction) -> float:
            total = 0.0
            for user in (user for user in inside if array.name in user.operands):
                if user.operation in _PARTIAL_READS and user.operands[0] == array.name:
                    total += user.bytes / array.bytes
                elif user.operation != _IN_PLACE or user.operands[0] != array.name:
                    total += (user.operation in _SAME_ELEMENTS and share(user)) or 1
            return min(1, total)

        return [round(x.bytes * share(x)) for x in inside if x.operation == "parameter" and x.bytes]


def _written(result: _Instruction, around: dict[str, _Instruction]) -> int:
    """An update in place, as of a scan's stacked outputs, writes only its slice."""
    if result.operation in ("tuple", "bitcast"):
        return sum(_written(around[name], around) for name in result.operands)
    return around[result.operands[1]].bytes if result.operation == _IN_PLACE else result.bytes


def _size(shape: str) -> int:
    return sum(
        math.prod(int(length) for length in lengths.split(",") if length) * int(bits or 8) // 8
        for bits, lengths in _ARRAY.findall(shape)
    )
