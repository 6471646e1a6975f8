"""The ways to train the PyTorch port. Each returns a function that takes some model-steps."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.ports import PAD, PORTS

BOS = 1


class Workload(NamedTuple):
    """All that a peer needs, free of JAX, whose import would count into its memory."""

    settings: Any
    vocabulary: int
    source: np.ndarray  # [example, token]
    target: np.ndarray
    device: str

    def set_up(self, threads: int) -> None:
        torch.set_num_threads(threads)
        if self.settings.precision == "tensorfloat32":
            torch.set_float32_matmul_precision("high")

    def port(self) -> torch.nn.Module:
        return PORTS[self.settings.model](self.settings, self.vocabulary).to(self.device)

    def batches(self, *shape: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Makes random padded batches in advance, so that they are not timed."""

        def batch(rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
            source, labels = (
                torch.tensor(ids[..., : (ids != PAD).sum(-1).max()], device=self.device).long()
                for ids in (self.source[rows], self.target[rows])
            )
            return source, functional.pad(labels[..., :-1], (1, 0), value=BOS), labels

        chosen = np.random.default_rng(0).integers(len(self.source), size=(256, *shape))
        return itertools.cycle([batch(rows) for rows in chosen])

    def loss(self, model: Callable, source: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        lowered = self.settings.precision == "bfloat16"
        with torch.autocast(self.device, torch.bfloat16, enabled=lowered):
            logits = model(source, target).float()
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=PAD)

    def optimizer(self, parameters: Iterable[torch.Tensor], fused: bool) -> torch.optim.Optimizer:
        rate = self.settings.learning_rate
        decay = self.settings.weight_decay
        return torch.optim.AdamW(parameters, rate, (0.9, 0.98), 1e-8, decay, fused=fused or None)

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()


def single(work: Workload, threads: int, fused: bool, compiled: bool) -> Callable[[], int]:
    work.set_up(threads)
    model = work.port()
    forward = torch.compile(model, dynamic=True) if compiled else model
    optimizer = work.optimizer(model.parameters(), fused)
    batches = work.batches(work.settings.batch_size)

    def take_steps() -> int:
        for batch in itertools.islice(batches, 4):
            optimizer.zero_grad()
            work.loss(forward, *batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), work.settings.clip_norm)
            optimizer.step()
        work.wait()
        return 4

    return take_steps


def ensemble(work: Workload, threads: int, size: int) -> Callable[[], int]:
    work.set_up(threads)
    models = [work.port() for _ in range(size)]
    params, _ = torch.func.stack_module_state(models)
    blank = copy.deepcopy(models[0]).to("meta")
    optimizer = work.optimizer(params.values(), fused=True)
    batches = work.batches(size, work.settings.batch_size)

    def loss(own: dict[str, Tensor], *batch: Tensor) -> Tensor:
        return work.loss(lambda *inputs: torch.func.functional_call(blank, own, inputs), *batch)

    def take_steps() -> int:
        optimizer.zero_grad()
        torch.func.vmap(loss, randomness="different")(params, *next(batches)).sum().backward()
        gradients = [p.grad.view(size, -1) for p in params.values() if p.grad is not None]
        norms = torch.stack([gradient.norm(dim=1) for gradient in gradients]).norm(dim=0)
        scale = (work.settings.clip_norm / norms).clamp(max=1)[:, None]
        for gradient in gradients:
            gradient.mul_(scale)
        optimizer.step()
        work.wait()
        return size

    return take_steps


def in_turn(works: Sequence[Workload], form: str, *arguments: Any) -> Callable[[], int]:
    """Takes as many steps on each workload, as a sweep over them does."""
    forms: dict[str, Callable] = {"single": single, "ensemble": ensemble}
    each = [forms[form](work, *arguments) for work in works]
    return lambda: sum(take_steps() for take_steps in each)


def matmul(work: Workload, threads: int, size: int) -> Callable[[], int]:
    """Counts floating-point operations in place of steps."""
    work.set_up(threads)
    dtype = torch.bfloat16 if work.settings.precision == "bfloat16" else torch.float32
    matrix = torch.randn(size, size, dtype=dtype, device=work.device)

    def multiply() -> int:
        torch.mm(matrix, matrix)
        work.wait()
        return 2 * size**3

    return multiply


def real_flops(work: Workload) -> float:
    """Counts the matmul FLOPs of one step without padding, example by example."""
    model = work.port()
    batches = work.batches(1)
    count = 256
    with FlopCounterMode(display=False) as counter:
        for batch in itertools.islice(batches, count):
            work.loss(model, *batch).backward()
    return counter.get_total_flops() / count * work.settings.batch_size
