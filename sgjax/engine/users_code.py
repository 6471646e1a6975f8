"""Knows a user's family, model, optimiser or schedule by the programs that it traces to."""

import contextlib
import dataclasses
import functools
import importlib.metadata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sgjax import precision
from sgjax.arrays import CONSTRUCTOR_SEED, PyTree
from sgjax.config import user_code
from sgjax.config.built_in import is_built_in
from sgjax.config.inputs import (
    CODE,
    FAMILY,
    UNEDITED_HINT,
    Fingerprint,
    Input,
    Stored,
    digest,
    same_source,
)
from sgjax.config.settings import Settings, static_part
from sgjax.engine import jaxprs, runtime, traces
from sgjax.engine.cohort import FAMILY_CODE, Cohort, own_shape
from sgjax.engine.job import Experiment
from sgjax.engine.pretraining import untrained
from sgjax.engine.trainer import Trainer, TrainingExecutor
from sgjax.version import __version__

_TRACED_THROUGH = ("jax", "flax", "optax", "equinox")


class _Digests(NamedTuple):
    training: str
    scoring: str
    untrained_arrays: list[str]  # Their paths.
    parts: dict[str, str]


class UsersCode(Input):
    """Fingerprints a user's code by its trace or, across library versions, by its source."""

    def __init__(self, trainer: Trainer, experiment: Experiment) -> None:
        self._trainer = trainer
        self._experiment = experiment
        classes = (trainer.task, experiment.settings)
        self._own = next((kind for kind in classes if not is_built_in(kind)), None)
        self.kind = FAMILY if self._own else CODE
        self._traced: dict[Any, _Digests] = {}
        # It may be a large model.
        self._shared = functools.lru_cache(1)(trainer.shared or trainer.task.load_shared)

    def fingerprint(self, settings: Settings) -> Fingerprint | None:
        if not (names := self._names(settings)):
            return None
        runtime.use_cores()  # A trace starts JAX.
        with FAMILY_CODE:
            training, scoring, untrained_arrays, parts = self._digests(settings)
            prepared = [self._prepared(settings, seed) for seed in (settings.seed, 0)]
        return Fingerprint(
            name=FAMILY if self._own else next(iter(names.values())),
            scoring=digest([training, scoring, prepared[0]]),
            training=digest([training, prepared[0]]),
            condition=digest([training, scoring, prepared[1]]),
            sources=user_code.sources(names),
            libraries=libraries(),
            patch=_patch(names, untrained_arrays),
            parts=parts,
        )

    def _traced_again(self, settings: Settings, asked: Sequence[Any]) -> Fingerprint | None:
        """That of a stored run, unless it needs code that this command does not name."""
        used = (text for text in vars(settings).values() if isinstance(text, str) and ":" in text)
        if _texts_in(asked).issuperset(used):  # Any other may be a module or a download.
            with contextlib.suppress(Exception):  # Its files may be gone, or the code unfit for it.
                return self.fingerprint(settings)
        return None

    def recheck(self, stored: Stored, asked: Sequence[Any]) -> tuple[Settings, Fingerprint] | None:
        settings = stored.settings
        was = stored.fingerprint
        now = self._traced_again(settings, asked)
        if now and now["scoring"] == was["scoring"]:
            return settings, now
        if now and now["libraries"] == was["libraries"]:
            return None
        if now and now["patch"] > was["patch"]:
            return None
        named = _texts_in(asked)
        names = {f: n for f, n in self._names(settings).items() if n in named or f == FAMILY}
        plain = all(map(user_code.follows_source, names.values()))
        same = plain and same_source(was, user_code.sources(names))
        return (settings, now or was) if same else None

    def describe_change(self, was: Fingerprint, now: Fingerprint) -> str:
        name = "The family" if self._own else now["name"]
        if was["libraries"] != now["libraries"]:
            return f"{name} ran with other versions of sgjax or JAX, and may have changed since."
        return f"{name}, or code that it trained with, is no longer known to be the same."

    def explain_change(self, stored: Stored, asked: Sequence[Any]) -> str | None:
        was = stored.fingerprint
        if (now := self._traced_again(stored.settings, asked)) is None:
            return None
        names = self._names(stored.settings)
        labels = {flag: f"the {flag} {name}" for flag, name in names.items()}
        if self._own:
            labels[FAMILY] = "the family"
        if now["patch"] > was["patch"]:
            return f"A fix in sgjax has changed how {labels.get('model', 'this code')} trains."
        if now["libraries"] != was["libraries"]:
            return None
        if not (suspects := _suspects(names, was, now)):
            return f"The network or the data of the runs with {now['name']} have changed."
        edited = [flag for flag in suspects if was["sources"].get(flag) != now["sources"].get(flag)]
        subject = " or ".join(labels[flag] for flag in edited or suspects)
        subject = subject[0].upper() + subject[1:]
        if edited:
            return f"{subject} computes something else than it did."
        return f"{subject} computes something else from the same source. {UNEDITED_HINT}"

    def _names(self, settings: Settings) -> dict[str, str]:
        if not self._own:
            return settings.users_code()
        name = user_code.name_of(self._own)
        user_code.save_beside(name, [self._experiment, self._experiment.settings])
        return settings.users_code() | {FAMILY: name}

    def _digests(self, settings: Any) -> _Digests:
        task = self._trainer.task
        # A run's own shape, so that it is the same run in every layout.
        key = static_part(settings), own_shape(task, settings)
        if key not in self._traced:
            with _wrap_user_errors(settings):
                self._traced[key] = self._trace(Cohort(task, settings, self._trainer.shared))
        return self._traced[key]

    def _prepared(self, settings: Any, seed: int) -> str:
        """Hashes the output of a user's `prepare`. A built-in one follows from the other inputs."""
        if not self._overrides("prepare"):
            return ""
        shared = self._shared(static_part(settings))
        task = self._trainer.task(dataclasses.replace(settings, seed=seed), shared)
        return jaxprs.of_tree(task.prepare())

    def _trace(self, cohort: Cohort) -> _Digests:
        arguments = cohort.arguments_of(), cohort.shared, np.int32(0)
        function = functools.partial(traces.computed, cohort, bool(self._own))
        with precision.policy(cohort.settings.precision):
            jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        inputs = []
        for path, leaf in jax.tree.leaves_with_path(arguments):
            is_traced_setting = path[0].idx == 0
            content = jaxprs.of_array(leaf) if self._own and not is_traced_setting else ""
            inputs.append(jax.tree_util.keystr(path) + content)
        hasher = jaxprs.Hasher()
        outputs = jax.tree.unflatten(jax.tree.structure(shapes), hasher.outputs(jaxpr, inputs))
        of_training, of_scoring, rate = outputs
        params, loss, _, untrained_arrays = of_training
        training = _by_path(of_training)
        scoring = _by_path(of_scoring)
        parts = {"network": digest(_by_path([params, loss, of_scoring])), "rate": digest(rate)}
        rule = cohort.task(cohort.example, cohort.shared).early_stopping()
        extra: list[object] = [rule]
        if hasher.calls_python or self._overrides("summarize"):  # No trace shows that Python.
            extra.append(user_code.sources(self._names(cohort.example)))
        if rule or self._overrides("summarize"):
            # Then the weights alone do not give the scores.
            extra.append(scoring)
        paths = [path for path, _ in _by_path(untrained_arrays)]
        return _Digests(digest([training, extra]), digest(scoring), paths, parts)

    def _overrides(self, method: str) -> bool:
        return not is_built_in(self._trainer.task, method)


def all_inputs(experiment: Experiment) -> list[Input]:
    """Returns the experiment's inputs, then the user's code, which is traced on their data."""
    if not isinstance(executor := experiment.execute, TrainingExecutor):
        return list(experiment.inputs)
    trainer = executor.trainer_with(untrained)
    by_kind = {source.kind: source for source in (*trainer.task.inputs(), *experiment.inputs)}
    return [*by_kind.values(), UsersCode(trainer, experiment)]


def _by_path(tree: PyTree) -> list[tuple[str, Any]]:
    return [(jax.tree_util.keystr(path), leaf) for path, leaf in jax.tree.leaves_with_path(tree)]


def _texts_in(runs: Sequence[Settings]) -> set[str]:
    return {text for run in runs for text in vars(run).values() if isinstance(text, str)}


def _patch(names: Mapping[str, str], untrained_arrays: Sequence[str]) -> int:
    if any(f"['{CONSTRUCTOR_SEED}']" in path for path in untrained_arrays):
        return 2  # Plain arrays that a constructor draws follow the run's seed.
    if untrained_arrays or {"model", "optimizer"} <= names.keys():
        return 1  # State is kept, fixed arrays do not decay, and an optimiser sees their names.
    return 0


def _suspects(names: Mapping[str, str], was: Fingerprint, now: Fingerprint) -> list[str]:
    """The flags whose code can have made the difference between two traces of one run."""
    before = was.get("parts", {})
    if before.keys() != now["parts"].keys():
        return list(names)
    if before["network"] != now["parts"]["network"]:
        possible = ["model", FAMILY]
    elif before["rate"] != now["parts"]["rate"]:
        possible = ["schedule"]
    else:
        possible = ["optimizer", FAMILY]
    return [flag for flag in names if flag in possible]


def _wrap_user_errors(settings: Settings) -> contextlib.AbstractContextManager:
    """Reports errors in a user's functions as usage errors. A family's own keep their traceback."""
    if not (names := settings.users_code()):
        return contextlib.nullcontext()
    (flag, name), *others = names.items()
    beside = "".join(f"with --{other}={text} " for other, text in others)
    return user_code.wrap_user_errors(flag, name, f"{beside}fails on a training step")


@functools.cache
def libraries() -> str:
    found = {"sgjax": __version__}
    for name in _TRACED_THROUGH:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return " ".join(f"{name}=={version}" for name, version in found.items())
