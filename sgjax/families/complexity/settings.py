"""The generalization-complexity family's settings and options."""

import dataclasses
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from sgjax.config.built_in import built_in
from sgjax.config.options import Options
from sgjax.config.settings import setting, specs
from sgjax.engine.optim import NetworkSettings
from sgjax.errors import UsageError, shown
from sgjax.families.complexity import problems
from sgjax.families.complexity.familiarity import UNFAMILIAR
from sgjax.families.complexity.problems import PROBLEMS
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint
from sgjax.seq2seq import user_models
from sgjax.seq2seq.architectures import MODELS
from sgjax.seq2seq.settings import SequenceSettings

SCRATCH = "decoder"
KEY_VARIABLE = "OPENAI_API_KEY"
_PROBING = ("probes", "probe_tokens")
_PROMPTING = ("familiar", "new_tokens", *_PROBING)


@dataclasses.dataclass(frozen=True)
class ComplexityOptions(Options):
    concurrency: int = setting(
        16, "Requests in flight, or prompts in a checkpoint's batch.", minimum=1, maximum=1024
    )
    retries: int = setting(5, "Further tries of a request that fails.", minimum=0, maximum=100)
    timeout: float = setting(600.0, "Seconds to wait for a reply.", above=0, maximum=86_400)


@built_in
@dataclasses.dataclass(frozen=True)
class ComplexitySettings(SequenceSettings):
    model: str = setting(
        SCRATCH,
        f"{SCRATCH} trains from scratch, as does any decoder-only model of dataset_sweep, or your "
        "own package.module:Class. hf:NAME or a folder is a Llama or Qwen2 checkpoint. With "
        "--endpoint, it is the server's name for a model.",
        hashed_as="identity",
    )
    identity: str = setting(SCRATCH, "The model's name, or a checkpoint's digest.", derived=True)
    endpoint: str | None = setting(
        None,
        f"An OpenAI-compatible server, as http://HOST/v1. Its key is read from {KEY_VARIABLE}.",
    )
    tasks: tuple[str, ...] = setting((), f"Tasks, by default all: {', '.join(PROBLEMS)}.")
    test_size: int = setting(256, "Instances of each task and split.", minimum=1, maximum=4096)
    unfamiliar: str = setting(
        "four_digit",
        "The numbers of OOD inputs. digit_matched is the control, with numbers as long as ID's.",
        choices=UNFAMILIAR,
    )
    train_size: int = setting(
        200_000, "Training instances of all tasks together.", minimum=1, maximum=10**7
    )
    long_share: float = setting(
        0.0,
        "From scratch: the share of training instances that have four-digit numbers.",
        minimum=0,
        maximum=0.5,
    )
    list_length: int | None = setting(
        None,
        "From scratch: the numbers in a list, if the task allows so few. auto is 6 to 8.",
        minimum=4,
        maximum=8,
    )
    familiar: str = setting(
        "probed",
        "A pretrained model's ID inputs: its own proposals, or unprobed draws from 0 to 99.",
        choices=("probed", "uniform"),
    )
    probes: int = setting(6400, "Probing requests for each task.", minimum=1, maximum=100_000)
    probe_tokens: int = setting(1024, "Most tokens of a probing reply.", minimum=1, maximum=32_768)
    new_tokens: int = setting(2048, "Most tokens of an answer.", minimum=1, maximum=131_072)

    @property
    def from_scratch(self) -> bool:
        is_network = self.model in (SCRATCH, *MODELS) or user_models.is_named(self.model)
        return is_network and self.endpoint is None

    @property
    def architecture(self) -> str:
        return self.model if self.from_scratch and self.model != SCRATCH else "llama"

    @property
    def decodes(self) -> bool:
        return self.from_scratch

    def resolved(self) -> Self:
        chosen = [problems.named(name) for name in self.tasks] or PROBLEMS.values()
        if not any(problem.level for problem in chosen):
            raise UsageError(f"--tasks={','.join(self.tasks)} has only probe tasks. Add another.")
        changes: dict[str, Any] = {"tasks": tuple(n for n, p in PROBLEMS.items() if p in chosen)}
        if self.from_scratch and (self.model == SCRATCH or not Path(self.model).is_dir()):
            changes |= dict.fromkeys(_PROMPTING) | {"identity": self.model}
            return dataclasses.replace(super().resolved(), **changes)
        if (self.familiar, self.unfamiliar) == ("uniform", "digit_matched"):
            raise UsageError(
                "--unfamiliar=digit_matched takes the numbers that a model rarely writes, which "
                "only probing finds. Give --familiar=probed."
            )
        used = ["model", "seed", "data_seed", "untraced_rates"]
        if self.endpoint is None:
            used.append("precision")
        idle = ["train_size", *(name for name in specs(NetworkSettings) if name not in used)]
        if self.familiar == "uniform":
            idle += _PROBING
        for name, spec in specs(SequenceSettings).items():
            if name not in specs(NetworkSettings):
                changes[name] = spec.default
        changes |= {"long_share": 0.0, "list_length": None}
        changes |= self._checkpoint() if self.endpoint is None else self._server()
        changes |= dict.fromkeys(idle)
        return dataclasses.replace(NetworkSettings.resolved(self), **changes)

    def patch(self) -> int:
        if self.from_scratch:  # It trains on packed batches.
            return super().patch() + 1
        # 1: replies may group their digits. 2: templates get tools=None, and a truncated thought
        # is no answer.
        return super().patch() + 2

    @classmethod
    def metric_range(cls, name: str) -> tuple[float, float] | None:
        if name.startswith(("signed_gap", "corrected_gap", "generalization_score")):
            return -1, 1
        is_share = name.startswith("gap") or name.endswith("_rate")
        return (0, 1) if is_share else super().metric_range(name)

    def development_metrics(self) -> Sequence[str]:
        return ("id_accuracy", "id_loss") if self.from_scratch else ()

    def _checkpoint(self) -> dict[str, str]:
        hint = f"Give {SCRATCH}, hf:NAME for the Hugging Face Hub, or add --endpoint=URL."
        model = hub.canonical(self.model, "model", hint)
        llama_checkpoint.network(hub.outline(model))
        return {"model": model, "identity": hub.digest(model)}

    def _server(self) -> dict[str, str]:
        address = str(self.endpoint).rstrip("/").removesuffix("/chat/completions")
        if "@" in address or "?" in address:  # It is not repeated, since it may hold a secret.
            raise UsageError(
                "--endpoint has a user, a password or a query, and would be stored with the "
                f"results. Give the bare address, and put the key in {KEY_VARIABLE}."
            )
        try:
            parts = urllib.parse.urlsplit(address)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise UsageError(
                f"--endpoint={shown(address)} is no address. Write it as http://127.0.0.1:8080/v1."
            )
        if self.model == SCRATCH:
            raise UsageError("--endpoint needs --model=NAME, the server's name for the model.")
        return {"endpoint": address, "identity": self.model}
