"""Sweeps on examples with position ids, masks, texts, vectors or values, and their oracle.

The oracle scores each test example in plain Python, from the logits of `run.apply`. That gives
each example a row of its own, where training and evaluation pack several into one.
"""

import dataclasses
import json
import math
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

import sgjax
from tests.random_sweeps.observing import read_csv
from tests.random_sweeps.running import Outcome

OUTPUT_OF = {
    "sequence": "sequence",
    "masked": "sequence",
    "text": "sequence",
    "tags": "tags",
    "vectors_to_label": "label",
    "vectors_to_sequence": "sequence",
    "values": "values",
    "words_to_values": "values",
}
ID_ORDERS = ("tied", "falling", "shuffled")
FORMS = ("lists", "numpy", "stream", "jsonl", "parquet")
CHOOSE_POSITIONS = ("transformer", "decoder_only", "rules_transformer")
READ_IDS = (*CHOOSE_POSITIONS, "llama", "t5", "csordas_relative")
OTHERS = ("lstm", "decoder_only_lstm", "mamba", "rules_mamba", "xlstm")
ENCODER_DECODERS = ("transformer", "t5", "csordas_relative", "lstm")
SCHEMES = ("sinusoid", "learned", "rope", "alibi", "relative")
VERIFIER = "tests.random_sweeps.users_code:starts_as_asked"
IGNORED = -100
PADDING, END = 0, 2  # The ids that the manual gives.
_WORDS = 4
_CLOSE = 1e-3  # Two logits nearer than this may change places in another program.


@dataclasses.dataclass(frozen=True)
class Sweep:
    kind: str
    id_order: str | None
    form: str
    flags: dict[str, Any]


def draw(seed: int) -> Sweep:
    rng = random.Random(f"{seed}/arrays")
    kind = rng.choice(list(OUTPUT_OF))
    id_order = rng.choice([None, None, *ID_ORDERS])
    models = READ_IDS if id_order else (*READ_IDS, *OTHERS, *OTHERS)
    model = rng.choice([name for name in models if kind != "text" or name not in ENCODER_DECODERS])
    flags: dict[str, Any] = {
        "output": OUTPUT_OF[kind],
        "model": model,
        "width": 16,
        "layers": rng.choice([1, 1, 2]),
        "steps": 40,
        "learning_rate": 0.01,
        "batch_size": rng.choice([3, 8, 16]),
        "evaluations": rng.choice([1, 2]),
        "seeds": rng.sample(range(6), rng.choice([1, 2])),
        "layout": rng.choice(["mesh", "cores"]),
    }
    if model in CHOOSE_POSITIONS:
        flags["positions"] = rng.choice(SCHEMES)
    if OUTPUT_OF[kind] == "sequence" and kind != "text" and rng.random() < 0.5:
        flags |= {"metric": VERIFIER, "decode_at": rng.choice(["end", "evaluations"])}
        if rng.random() < 0.5:
            flags["max_new_tokens"] = rng.choice([2, 3])
    if kind == "tags" and rng.random() < 0.5:
        flags["metric"] = "token_accuracy"
    return Sweep(kind, id_order, rng.choice(FORMS), flags)


# The examples


def example(sweep: Sweep, rng: random.Random) -> dict[str, Any]:
    """Its target follows from its source, so that a few steps get some of them right."""
    words = [rng.randrange(_WORDS) for _ in range(rng.randint(1, 4))]
    vectors = [[float(word), round(rng.random(), 2)] for word in words]
    counts = [rng.random() < 0.6 for _ in words]
    counts[rng.randrange(len(words))] = True
    values = [
        word / 2 if counted else math.nan for word, counted in zip(words, counts, strict=False)
    ]
    tags = [word % 2 if counted else IGNORED for word, counted in zip(words, counts, strict=False)]
    sides = {
        "sequence": {"source": words, "target": words[:2]},
        "masked": {"source": words, "target": words, "loss_mask": list(map(int, counts))},
        "text": {"text": words + words},
        "tags": {"source": words, "target": tags},
        "vectors_to_label": {"source": vectors, "target": [words[0] % 2]},
        "vectors_to_sequence": {"source": vectors, "target": words[:2]},
        "values": {"source": vectors, "target": values},
        "words_to_values": {"source": words, "target": values},
    }[sweep.kind]
    if sweep.id_order and "source" in sides:
        sides["source_positions"] = _ids(sweep.id_order, len(words), rng)
    if sweep.id_order and OUTPUT_OF[sweep.kind] == "sequence":
        sides["target_positions"] = _ids(sweep.id_order, len(_target(sides)), rng)
    return sides | {"first": words[0]}


def splits_of(sweep: Sweep, rng: random.Random) -> dict[str, list]:
    sizes = {"train": 120, "id": 8, "ood": 24}
    return {name: [example(sweep, rng) for _ in range(size)] for name, size in sizes.items()}


def _counts(sweep: Sweep, example: dict[str, Any]) -> list[bool]:
    """For each place of the target. A sequence's end counts if its last word does."""
    target = _target(example)
    counts = example.get("loss_mask", [x != IGNORED and not math.isnan(x) for x in target])
    return [*counts, counts[-1]] if OUTPUT_OF[sweep.kind] == "sequence" else counts


def counted_places(sweep: Sweep, examples: list[dict]) -> int:
    return sum(sum(_counts(sweep, one)) for one in examples)


def _ids(order: str, count: int, rng: random.Random) -> list[int]:
    if order == "tied":
        return [place // 2 for place in range(count)]
    if order == "falling":
        return list(range(count, 0, -1))
    return [rng.randrange(12) for _ in range(count)]


def _target(example: dict[str, Any]) -> list[Any]:
    return example["text"] if "text" in example else example["target"]


def data_flags(sweep: Sweep, splits: dict[str, list], folder: Path) -> dict[str, Any]:
    if sweep.form in ("jsonl", "parquet"):
        folder.mkdir(parents=True)
        paths = {name: folder / f"{name}.{sweep.form}" for name in splits}
        for name, examples in splits.items():
            if sweep.form == "jsonl":
                paths[name].write_text("".join(json.dumps(one) + "\n" for one in examples))
            else:
                pyarrow.parquet.write_table(pyarrow.Table.from_pylist(examples), paths[name])
        files = {"train": paths["train"], "dev": paths["id"], "test": paths["ood"]}
        return {name: str(path) for name, path in files.items()} | {"attribute_columns": ("first",)}

    def generate(rng):
        if sweep.form == "stream":
            return splits | {"train": lambda rng, step: example(sweep, rng)}
        if sweep.form == "lists":
            return splits
        return {name: list(map(_with_arrays, examples)) for name, examples in splits.items()}

    return {"generator": generate}


def _with_arrays(example: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(v) if isinstance(v, list) else v for name, v in example.items()}


# The oracle


def check(seed: int, folder: Path) -> Outcome:
    """Runs the seed's sweep in an empty folder. Raises an AssertionError that lists any faults."""
    began = time.monotonic()
    sweep, rng = draw(seed), random.Random(f"{seed}/examples")
    splits = splits_of(sweep, rng)
    flags = sweep.flags | data_flags(sweep, splits, folder / "data")
    out = folder / "sweep"
    results = sgjax.sweep("pairs", out=out, preset="smoke", quiet=True, **flags)
    by_attribute = read_csv(out / "by_attribute.csv")
    outcome, faults = Outcome(runs=len(results)), []
    for row in results.to_dict("records"):
        (run,) = sgjax.load(out, run_id=row["run_id"])
        own = [one for one in by_attribute if (one["run_id"], one["split"]) == (run.run_id, "ood")]
        faults += _score_faults(sweep, run, splits["ood"], row, own)
        faults += _reading_faults(sweep, run, splits["ood"])
        outcome.partly_right += row.get("ood_accuracy") not in (0, 1)
    assert not faults, "\n".join([str(sweep), *faults])
    outcome.seconds = time.monotonic() - began
    return outcome


@dataclasses.dataclass
class Marks:
    """Of one example. `right` is for each place that counts, and None where two logits tie."""

    losses: list[float]
    right: list[bool | None]


def _marks(sweep: Sweep, run: Any, example: dict[str, Any], outputs: list[list[float]]) -> Marks:
    target = _target(example)
    if OUTPUT_OF[sweep.kind] == "values":
        errors = [(own[0] - value) ** 2 for own, value in zip(outputs, target, strict=False)]
        return Marks([error for error in errors if not math.isnan(error)], [])
    counts = _counts(sweep, example)
    labels = [*run.vocabulary.encode([str(word) for word in target]), END]
    marks = Marks([], [])
    for logits, label, counted in zip(outputs, labels, counts, strict=False):
        if counted:
            marks.losses.append(math.log(sum(map(math.exp, logits))) - logits[label])
            second, best = sorted(logits)[-2:]
            chosen = logits.index(best)
            is_right = chosen == label or (chosen, label) == (PADDING, END)
            marks.right.append(is_right if best - second > _CLOSE else None)
    return marks


def _score_faults(
    sweep: Sweep, run: Any, examples: list[dict], row: dict, by_attribute: list[dict]
) -> Iterator[str]:
    outputs = run.apply(examples).tolist()
    marks = [_marks(sweep, run, one, own) for one, own in zip(examples, outputs, strict=True)]
    loss = _mean([loss for own in marks for loss in own.losses])
    wanted = {"ood_loss": loss}
    if sweep.kind == "text":
        wanted["ood_perplexity"] = math.exp(loss)
    if sweep.kind == "text" or OUTPUT_OF[sweep.kind] == "values":
        if "ood_accuracy" in row:
            yield "It has an accuracy."
    elif not any(None in own.right for own in marks):
        wanted |= _accuracies(sweep, run, examples, marks)
    for name, value in wanted.items():
        if not math.isclose(row[name], value, rel_tol=1e-4, abs_tol=1e-5):
            yield f"{name} is {row[name]}, and should be {value}"
    rows = {int(one["value"]): one for one in by_attribute if one["attribute"] == "first"}
    for value in {one["first"] for one in examples}:
        own = [mark for one, mark in zip(examples, marks, strict=False) if one["first"] == value]
        loss = _mean([loss for mark in own for loss in mark.losses])
        found = float(rows[value]["loss"]), float(rows[value]["count"])
        if not math.isclose(found[0], loss, rel_tol=1e-4, abs_tol=1e-5) or found[1] != len(own):
            yield f"first={value} has the loss and count {found}, and not {loss, len(own)}"


def _accuracies(sweep: Sweep, run: Any, examples: list[dict], marks: list[Marks]) -> dict:
    exact = _mean([all(own.right) for own in marks])
    metric = sweep.flags.get("metric")
    if metric == "token_accuracy":
        tags = [right for own in marks for right in own.right]
        return {"ood_exact_match": exact, "ood_accuracy": _mean(tags)}
    if metric is None:
        return {"ood_accuracy": exact}
    accepted = []
    for one, output in zip(examples, run.translate(examples), strict=True):
        counts = one.get("loss_mask", [])
        words = [word for at, word in enumerate(output.split()) if counts[at : at + 1] != [0]]
        accepted.append(words[:1] == [str(one["first"])])
    return {"ood_exact_match": exact, "ood_accuracy": _mean(accepted)}


def _reading_faults(sweep: Sweep, run: Any, examples: list[dict]) -> Iterator[str]:
    """Position ids must matter, and never let a token read a later one."""
    usual = run.apply(examples)
    if OUTPUT_OF[sweep.kind] == "sequence":
        name = "text" if sweep.kind == "text" else "target"
        edited = [one | {name: [*one[name][:-1], (one[name][-1] + 1) % _WORDS]} for one in examples]
        for one, before, after in zip(examples, usual, run.apply(edited), strict=True):
            places = len(one[name])
            if not np.allclose(before[:places], after[:places], atol=1e-5):
                yield f"The logits of {one} change with its last word."
    if sweep.id_order:
        alike = [
            {n: [0] * len(v) if n.endswith("_positions") else v for n, v in one.items()}
            for one in examples
        ]
        if np.array_equal(usual, run.apply(alike)):
            yield "Its position ids change no logit."


def _mean(values: list[Any]) -> float:
    return sum(values) / len(values)
