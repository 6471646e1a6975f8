"""Keeps a contender in processes of its own, idle until its turn, so its memory is its own too."""

import importlib
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

_SPAWN = multiprocessing.get_context("spawn")


def peak_memory_mib() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def call_elsewhere(function: str, *arguments: object) -> Any:
    """Calls "module:function" in a new process, which takes its imports and devices with it."""
    with _SPAWN.Pool(1) as pool:
        result = pool.apply(_call, (function, arguments))
        pool.close()
        pool.join()  # Killed, the process would leave its semaphores behind.
        return result


class Contender:
    """Runs "module:function", which returns a function that does some work and counts it."""

    def __init__(self, function: str, *arguments: object, processes: int = 1) -> None:
        self._pipes = []
        self.rates: list[float] = []
        for _ in range(processes):
            ours, theirs = _SPAWN.Pipe()
            _SPAWN.Process(target=_serve, args=(theirs, function, arguments)).start()
            theirs.close()
            self._pipes.append(ours)
        self.compile_seconds = max(pipe.recv() for pipe in self._pipes)

    def take_turn(self, seconds: float) -> None:
        self.rates.append(self._ask(seconds))

    def finish(self) -> dict[str, Any]:
        return {
            "per_second": statistics.median(self.rates),
            "rounds": self.rates,
            "compile_seconds": self.compile_seconds,
            "peak_memory_mib": self._ask(None),
        }

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()

    def _ask(self, seconds: float | None) -> float:
        for pipe in self._pipes:
            pipe.send(seconds)
        return sum(pipe.recv() for pipe in self._pipes)


def _resolve(function: str) -> Callable:
    module, name = function.split(":")
    return getattr(importlib.import_module(module), name)


def _call(function: str, arguments: tuple) -> object:
    return _resolve(function)(*arguments)


def _serve(pipe: Connection, function: str, arguments: tuple) -> None:
    build = _resolve(function)
    started = time.perf_counter()
    work = build(*arguments)
    work()
    first = time.perf_counter()
    work()
    pipe.send((first - started) - (time.perf_counter() - first))  # All but the work itself.
    try:
        while (seconds := pipe.recv()) is not None:
            started = time.perf_counter()
            done = 0
            while time.perf_counter() - started < seconds:
                done += work()
            pipe.send(done / (time.perf_counter() - started))
    except EOFError:  # The benchmark has ended early.
        return
    pipe.send(peak_memory_mib())
