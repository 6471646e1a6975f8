"""Turns what older releases stored into today's form as it is read. Nothing is rewritten.

Format 1 was written by sgjax 0.1, at the commits 83aa06e and 8ab5ebb. The second added settings,
and `origins` and `stamps` to a record. No other module knows that there was an older format.

Format 1 knew code by its source alone. Each digest that it lacks becomes a placeholder, which
follows from that source and equals no real digest.

Format 2 was written by sgjax 0.2, at a5bcea5. There a padded shape was a setting of a run on pairs.
"""

import dataclasses
import io
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from sgjax import files
from sgjax.config import user_code
from sgjax.config.inputs import CODE, FAMILY, Fingerprint, digest, same_source
from sgjax.config.provenance import Provenance
from sgjax.config.runs import FamilySpec, Run
from sgjax.config.settings import specs
from sgjax.config.values import rounded

FORMAT = 3

# The defaults of format 1. An id left them out, and a record lacks those that came after it.
# fmt: off
_NETWORK: dict[str, Any] = {
    "model": "", "seed": 0, "data_seed": None, "steps": 1000, "batch_size": 32,
    "learning_rate": 0.001, "weight_decay": 0.01, "evaluations": 1, "precision": "float32",
    "width": 128, "layers": 3, "heads": None, "dropout": 0.1, "warmup": 0.06, "clip_norm": 5.0,
    "schedule": None, "optimizer": None, "schedule_digest": None, "optimizer_digest": None,
    "untraced_rates": [], "patience": None,
}
_SEQ2SEQ: dict[str, Any] = _NETWORK | {
    "model": "transformer", "shared_layers": False, "copy_source": False, "embedding_scale": None,
    "feed_forward": None, "model_fields": [], "model_digest": None, "pretrained": None,
    "augment": "none", "kernel_size": None, "label_smoothing": 0.0, "teacher_forcing": True,
    "positions": None, "output": "sequence", "loss_on": "target",
}
_PATHS: dict[str, Any] = {
    "train": "", "test": [], "dev": None, "ood_dev": None, "indices": None, "split": None,
    "source_column": None, "target_column": None, "category_column": None, "header": None,
    "any_answer": None, "attribute_columns": [],
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "entropy": _SEQ2SEQ | {
        "scaling": "vertical", "entropy": 3.0, "train_size": 6000, "held_out_verb": "jump",
        "barred_slot": "first", "num_verbs": 8, "constituent": "verb",
    },
    "pairs": _SEQ2SEQ | _PATHS | {
        "characters": False, "copy_lexicon": False, "generator": None, "generator_knobs": [],
        "generator_digest": None, "shape": [], "metric": "exact_match", "metric_digest": None,
        "data_digest": None, "indices_have_dev": False, "shared_with_test": None,
        "init_from": None,
    },
    "rules": _NETWORK | {
        "model": "transformer", "language": "L3", "max_length": 256, "train_size": 512,
        "decoding": "greedy", "as_published": False, "feed_forward": None,
    },
    "diversity": _NETWORK | {
        "model": "lxmert", "encoding": "entangled", "pair": "rubber_cylinder", "diversity": None,
        "hold_out": True, "train_size": 560_000, "test_size": 15_000, "max_objects": 10,
        "groups": [], "image_size": None, "encoder_steps": None, "pretrain_steps": None,
        "familiar_encoder": False,
    },
    "complexity": _NETWORK | {
        "model": "decoder", "identity": "decoder", "endpoint": None, "tasks": [], "test_size": 256,
        "unfamiliar": "four_digit", "train_size": 200_000, "long_share": 0.0, "list_length": None,
        "familiar": "probed", "probes": 6400, "probe_tokens": 1024, "new_tokens": 2048, "reader": 1,
    },
    "masking": _NETWORK | {
        "model": "society", "arm": "restricted", "headers": "plain", "base": "tiny",
        "base_digest": "tiny", "world": 0, "test_size": None, "seal": "", "pretrain_steps": 1000,
        "pretrain_for": "restricted", "rank": 8, "adapt_feed_forward": False,
        "adapter_rate": 0.0001, "write_scale": 0.05, "readout_scale": 0.003,
    },
}
_PRETRAINING = {  # By model.
    "base": _NETWORK | {"world": 0, "pretrain_for": "restricted"},
    "encoder": _NETWORK | {
        "pair": "", "diversity": 0, "hold_out": True, "max_objects": 10, "image_size": 144,
    },
}
_NOT_IN_AN_ID = {
    *_PATHS, "untraced_rates", "shape", "indices_have_dev", "shared_with_test", "base",
}
# What each preset of 83aa06e swept, and a setting that only that family has.
_SWEPT = {
    "entropy": ["entropy"], "pairs": [], "rules": ["model", "language"],
    "diversity": ["model", "pair"], "complexity": ["width"], "masking": ["arm"],
}
_TYPICAL = {
    "entropy": "scaling", "pairs": "data_digest", "rules": "language", "diversity": "encoding",
    "complexity": "unfamiliar", "masking": "seal",
}
_RENAMED_ARRAYS = {
    "trail": "batch_hash", "waiting.lowest": "early_stop.lowest", "waiting.left": "early_stop.left",
}
# The settings that came after format 2, with the values that its runs had.
_SCORING: dict[str, Any] = {
    "output_metric": "exact_match", "metric_reads_example": False, "decoding": "greedy",
    "temperature": 1.0, "max_new_tokens": None, "decode_at": "end",
}
_STUDY: dict[str, Any] = _SCORING | {
    "model_fields": [], "positions": None, "shared_layers": False, "feed_forward": None,
    "label_smoothing": 0.0,
}
_TIME: dict[str, Any] = {"evaluate_at": [], "warmup_steps": None, "patience_at": None}
_LATER_SETTINGS: dict[str, dict[str, Any]] = {
    "entropy": _TIME | _SCORING,
    "pairs": _TIME | _SCORING | {"text_column": None, "has_accuracy": True},
    "rules": _TIME | _STUDY | {"decode_at": "evaluations"},
    "complexity": _TIME | _STUDY,
    "diversity": _TIME,
    "masking": _TIME,
}
# fmt: on
_CODE_FLAGS = ("model", "optimizer", "schedule")
_LIBRARIES = "sgjax==0.1"


def records(
    stored: Sequence[dict[str, Any]], manifest: Mapping[str, Any] | None, directory: epath.Path
) -> list[Any]:
    """All of a directory's older records must come at once, since their versions are counted."""
    older = [record for record in stored if "format" not in record]
    bases = (
        [base(path) for path in files.json_files(directory / "checkpoints/pretraining")]
        if older
        else []
    )
    upgraded = {id(record): _record(record, manifest or {}, bases) for record in older}
    _round_given_values(list(upgraded.values()))
    latest: dict[str, int] = {}  # The last command that trained with each source.
    for record in sorted(upgraded.values(), key=lambda record: record["command"]):
        for known in record["inputs"].values():
            latest[repr(known["sources"])] = record["command"]
    for record in upgraded.values():
        for kind, known in record["inputs"].items():
            known["version"] = 1 + (latest[repr(known["sources"])] if kind != "data" else 0)
    current = (_from_format_2(upgraded.get(id(record), record)) for record in stored)
    return list(map(_with_later_settings, current))


def amendment(changes: dict[str, Any]) -> dict[str, Any]:
    """The settings or inputs that a later command found a run to have."""
    if "shape" in changes.get("settings", ()) and "indices_have_dev" in changes["settings"]:
        changes = {**changes, "settings": _pairs_settings(changes["settings"])}
    if "settings" in changes and (family := _typical_family(changes["settings"])):
        later = _with_later_settings({"family": family, "settings": changes["settings"]})
        changes = {**changes, "settings": later["settings"]}
    return _with_whole_inputs(changes)


def _from_format_2(record: dict[str, Any]) -> dict[str, Any]:
    if record["format"] >= FORMAT:
        return record
    record = {**_with_whole_inputs(record), "format": FORMAT}
    if record["family"] != "pairs":
        return record
    tables = dict(record["tables"])
    if "by_attribute" in tables:
        tables["by_attribute"] = [_attribute_row(row, record) for row in tables["by_attribute"]]
    return {**record, "settings": _pairs_settings(record["settings"]), "tables": tables}


def _with_later_settings(record: dict[str, Any]) -> dict[str, Any]:
    values = record["settings"]
    later = _LATER_SETTINGS.get(record["family"], {})
    if later.keys() <= values.keys():
        return record
    if record["family"] == "pairs":
        later = later | {"output_metric": values["metric"]}
    if (record["family"], values["model"]) == ("rules", "transformer"):
        later = later | {"positions": "sinusoid", "feed_forward": 4 * values["width"]}
    if (record["family"], values["model"]) == ("complexity", "decoder"):
        later = later | {"feed_forward": 2 * values["width"]}
    return {**record, "settings": values | {n: v for n, v in later.items() if n not in values}}


def _pairs_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    kept = dict(values)
    shape = kept.pop("shape")
    generated = [split[0] for split in shape[1]] if shape else []
    has_ood_dev = kept.pop("indices_have_dev") or bool(kept["ood_dev"]) or "ood_dev" in generated
    return kept | {"init_digest": None, "inherited_words": [], "has_ood_dev": has_ood_dev}


def _attribute_row(row: dict[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """Format 2 kept neither chance, nor the scores on the examples that training lacks.

    Those are known only where a split has none of training's examples, or no others.
    """
    in_training = record["metrics"].get(f"{row['split']}_in_train")
    unseen = {0: row["count"], 1: 0}.get(in_training)
    return row | {
        "count_unseen": unseen,
        "accuracy_unseen": row["accuracy"] if unseen else None,
        "chance_unseen": 0.0 if unseen and record["settings"]["output"] == "sequence" else None,
    }


def description_of(about: dict[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """Completes a description from its run's record.

    `mamba` once had the rules study's sizes. A generated run's description once had only fillers
    for words, and its record the words.
    """
    model = record["settings"]["model"]
    about = {"architecture": "rules_mamba" if model == "mamba" else model, **about}
    if record["family"] != "pairs":
        return about
    words = [row["word"] for row in record["tables"].get("words", ())]
    return {**about, "words": [*words, *about["words"][len(words) :]]}


def lacks_description(record: Mapping[str, Any]) -> bool:
    """The networks of these studies followed from their settings alone."""
    fixes = record["patch"] - (record["settings"].get("precision") == "bfloat16")
    return record["family"] in ("rules", "complexity") and fixes < 1


def _with_whole_inputs(record: dict[str, Any]) -> dict[str, Any]:
    """Those that sgjax 0.2 made of format 1 have gaps too."""
    if "inputs" not in record:
        return record
    inputs = {}
    for kind, known in record["inputs"].items():
        whole = {"scoring": None, "training": None, "condition": None, **known}
        whole |= {name: _placeholder(known) for name, value in whole.items() if value is None}
        if kind in (CODE, FAMILY):
            whole = {"libraries": _LIBRARIES, "patch": 0, "parts": {}, **whole}
        elif kind in ("data", "generator"):
            whole = {"splits": {}, "trains_on": whole["condition"], **whole}
        inputs[kind] = whole
    return {**record, "inputs": inputs}


def missing_keys(record: Mapping[str, Any], required: Collection[str]) -> set[str]:
    """Those that a stored record lacks, and that no migration will add."""
    return set(required) - record.keys() if "format" in record else set()


def is_of(record: Mapping[str, Any], family: FamilySpec) -> bool:
    """Only the manifest named a user's family, so without that the settings must tell."""
    if record["family"]:
        return record["family"] == family.name
    return record["settings"].keys() <= specs(family.settings).keys()


def source_of(known: Fingerprint) -> str:
    """Equal for two inputs that may pool by their source. Placeholders never pool with digests."""
    return repr((known["sources"], _is_by_source(known)))


def passes_unchecked(kind: str, known: Fingerprint) -> bool:
    """Whether a run's data may be drawn again, although today's code does not give its digests."""
    if not _is_by_source(known):
        return False
    if kind == FAMILY or user_code.was_passed(known["name"]):
        return True  # Nothing is recorded by which to tell.
    return same_source(known, user_code.sources({kind: known["name"]}))


def fails_on_losses(record: Mapping[str, Any], loss_on: Callable[[str], float]) -> bool:
    """Checks examples that were drawn again by the recorded losses, where they have no digest."""
    known = record["inputs"].get("generator")
    if not known or not _is_by_source(known):
        return False
    tolerance = 1e-3 if record["settings"]["precision"] == "float32" else 2e-2
    stored = {split: record["metrics"][f"{split}_loss"] or 0 for split in ("id", "ood")}
    return not all(
        math.isclose(loss_on(split), loss, rel_tol=tolerance, abs_tol=1e-5)
        for split, loss in stored.items()
    )


def _placeholder(known: Mapping[str, Any]) -> str:
    return digest(known["sources"], "source-")


def _is_by_source(known: Fingerprint) -> bool:
    return known["scoring"] == _placeholder(known)


def provenance(record: Mapping[str, Any], later: Sequence[Provenance]) -> Sequence[Any]:
    """The record's own. One that was inferred gives way once a command asks for the run again."""
    return [] if later and record.get("inferred_origin") else record["origins"]


def base(path: epath.Path) -> dict[str, Any]:
    """The record of a pretraining run."""

    def checked(record: Any) -> dict[str, Any]:
        if not {"settings", "metrics", "weights", "row"} <= dict(record).keys():
            raise ValueError("it names no weights")
        return record

    record = files.read_json(path, "Delete it, and that model is pretrained again.", checked)
    if "format" in record:
        return record | {"settings": _TIME | record["settings"]}
    values = _TIME | _PRETRAINING[record["settings"]["model"]] | record["settings"]
    identity = {"revision": 1, "patch": 0, "settings": _without_sources(values), "inputs": {}}
    return {**record, **identity, "format": FORMAT, "run_id": path.stem}


def wave(index: dict[str, Any]) -> dict[str, Any]:
    """A `wave.json`. It named its runs by id alone, so `unfinished_id` must find them."""
    layout = {name: index["layout"][name] for name in ("platform", "width", "threaded")}
    layout["devices"] = index["layout"]["devices"] if "runs" in index else 1
    runs = [_entry(entry) for entry in index.get("runs", [])]
    return {**index, "runs": runs, "layout": layout}


def _entry(entry: dict[str, Any]) -> dict[str, Any]:
    """An unfinished run. It names no family."""
    values = entry["settings"]
    if values["model"] in _PRETRAINING:
        return {**entry, "settings": _TIME | values}
    if family := _typical_family(values):
        values = _with_later_settings({"family": family, "settings": values})["settings"]
    return {**entry, "settings": values}


def state(arrays: dict[str, Any]) -> dict[str, Any]:
    """A wave's arrays. 83aa06e hashed no batches, so its societies end without a stream_hash."""
    arrays = {_RENAMED_ARRAYS.get(name, name): array for name, array in arrays.items()}
    return {"batch_hash": np.zeros((len(arrays["active"]), 2), np.uint32), **arrays}


def description(about: dict[str, Any]) -> dict[str, Any]:
    """What an encoder-decoder keeps beside its weights."""
    if "longest" not in about:
        return about
    network = {"digest": "", "libraries": _LIBRARIES}  # It is read only for a user's model.
    return {"longest_source": about["longest"], "network": network, **about}


def report(directory: epath.Path) -> dict[str, Any]:
    """What a directory without a `report.json` remembers: the trials of its tuning."""
    if not (path := directory / "tuning.csv").exists():
        return {}
    return {"tuning": pd.read_csv(io.BytesIO(path.read_bytes())).to_dict("records")}


def bare_ids(waves: Iterable[Any]) -> list[str]:
    """The ids in those saved waves that do not say what their runs are."""
    return [run_id for saved in waves if not saved.runs for run_id in saved.run_ids]


def unfinished_id(family: FamilySpec, run: Run, bare: Collection[str]) -> str | None:
    """Which of the `bare_ids` is this run's. None if none can be shown to be."""
    is_patched = any(known.get("patch") for known in run.inputs.values())
    # These drew other batches then, so their saved steps are not this run's.
    is_redrawn = family.name in ("pairs", "rules", "complexity")
    if not bare or is_patched or is_redrawn or FAMILY in run.inputs:
        return None
    name = _id(family.name, family.revision, run)
    return name if name in bare else None


def journal(family: FamilySpec, search: Callable[[Callable[[Run], str]], Any]) -> str:
    """The file of a search, which is described by way of its runs' ids."""
    return digest(search(lambda run: _id(family.name, family.revision, run) or ""), "s") + ".json"


def _id(family: str, revision: int, run: Run) -> str | None:
    values = json.loads(json.dumps(dataclasses.asdict(run.settings)))
    defaults = _PRETRAINING.get(values["model"]) if family in ("masking", "diversity") else None
    if not (defaults := defaults or _DEFAULTS.get(family)):
        return None
    for known in run.inputs.values():
        values |= {f"{flag}_digest": source for flag, source in known["sources"].items()}
    left_out = _NOT_IN_AN_ID | ({"model"} if family == "complexity" else set())
    if family == "complexity" and _is_prompted(values):
        values["reader"] = 2
    if family == "masking":
        values["pretrain_for"] = values["pretrain_for"] or "restricted"
    changed = {
        name: float(value) if type(default) is float and value is not None else value
        for name, default in _defaults_among(defaults, values).items()
        if name not in left_out and (value := values.get(name, default)) != default
    }
    return digest([family, revision, changed], "r")


def _defaults_among(defaults: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    sinusoids = ("transformer", "decoder_only", "cogs_transformer")
    if "positions" in defaults and values["model"] in sinusoids:
        defaults = defaults | {"positions": "sinusoid"}
    horizontal = "barred_slot" in defaults and values["scaling"] == "horizontal"
    return defaults | ({"barred_slot": "second"} if horizontal else {})


def _is_prompted(values: Mapping[str, Any]) -> bool:
    return values["model"] != "decoder" or values["endpoint"] is not None


def _record(
    record: dict[str, Any], manifest: Mapping[str, Any], bases: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    values = record["settings"]
    notes = dict(record["notes"])
    family = manifest.get("family") or _family_of(values)
    if family in _DEFAULTS:
        values = _defaults_among(_DEFAULTS[family], values) | values
    inputs = _inputs(family, values)
    values = _without_sources(values)
    patch = len(record.get("stamps", ()))  # Activations in bfloat16 were the only one.
    if family == "complexity":
        patch += values.pop("reader") - 1
    if family == "pairs" and values["shared_with_test"] is None:
        values["shared_with_test"] = _shared_with_test(values, record["metrics"])
    if family == "masking" and values["base"] != "tiny":
        values["pretrain_for"] = None
    if family in ("masking", "diversity"):
        notes.pop("base", None)
        for frozen in (frozen for frozen in bases if _builds_on(record, frozen)):
            place = {name: frozen[name] for name in ("run_id", "weights", "row")}
            notes["base"] = {**place, "shared": family == "masking"}
    upgraded = {"format": 2, "family": family, "patch": patch, "inputs": inputs}
    upgraded |= {"settings": values, "notes": notes}
    if "origins" not in record:
        number = record["command"] - manifest.get("lost_commands", 0)
        commands = manifest.get("commands", [])
        command = commands[number]["command"] if 0 <= number < len(commands) else None
        upgraded["origins"] = [_origin(family, values, command)]
        upgraded["inferred_origin"] = True
    return {name: value for name, value in record.items() if name != "stamps"} | upgraded


def _round_given_values(records: Sequence[dict[str, Any]]) -> None:
    """NumPy's 0.30000000000000004 was kept. It becomes 0.3, unless that seed would count twice."""

    def short(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
        return {n: rounded(v) if n in names and type(v) is float else v for n, v in values.items()}

    known = {repr(record["settings"]) for record in records}
    for record in records:
        given = {name for origin in record["origins"] for name in origin["given"]}
        if repr(settings := short(record["settings"], given)) not in known:
            known.add(repr(settings))
            record["settings"] = settings
            record["origins"] = [o | {"given": short(o["given"], given)} for o in record["origins"]]


def _typical_family(values: Mapping[str, Any]) -> str | None:
    """The built-in family that has all of these settings."""
    for family, later in _LATER_SETTINGS.items():
        known = {*_DEFAULTS[family], *later, "init_digest", "inherited_words", "has_ood_dev"}
        if _TYPICAL[family] in values and values.keys() <= known:
            return family
    return None


def _family_of(values: Mapping[str, Any]) -> str:
    """Without a manifest. A user's has lost its name."""
    fitting = (name for name, known in _DEFAULTS.items() if values.keys() <= known.keys())
    return next((name for name in fitting if _TYPICAL[name] in values), "")


def _inputs(family: str, values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Code was known by its source alone, and a user's family not at all."""

    def known_by(name: str, flags: Sequence[str]) -> dict[str, Any]:
        return {"name": name, "sources": {flag: values[f"{flag}_digest"] for flag in flags}}

    code = [f for f in _CODE_FLAGS if values.get(f"{f}_digest") and not _is_checkpoint(values, f)]
    if family not in _DEFAULTS:
        return {FAMILY: known_by(FAMILY, code)}
    inputs = {CODE: known_by(values[code[0]], code)} if code else {}
    if family == "pairs" and values["generator"]:
        inputs["generator"] = known_by(values["generator"], ["generator"])
    elif family == "pairs":
        inputs["data"] = known_by(values["train"].replace("{split}", values["split"] or ""), [])
        inputs["data"]["scoring"] = inputs["data"]["condition"] = values["data_digest"]
    if family == "pairs" and values["metric_digest"]:
        inputs["metric"] = known_by(values["metric"], ["metric"]) | {"training": ""}
    return inputs


def _is_checkpoint(values: Mapping[str, Any], flag: str) -> bool:
    return flag == "model" and values["model"].startswith("hf:")


def _without_sources(values: Mapping[str, Any]) -> dict[str, Any]:
    gone = {f"{flag}_digest" for flag in ("optimizer", "schedule", "generator", "metric")}
    kept = {name: value for name, value in values.items() if name not in gone}
    if kept.get("model_digest") and not _is_checkpoint(kept, "model"):
        kept["model_digest"] = None
    return kept


def _shared_with_test(values: Mapping[str, Any], metrics: Mapping[str, Any]) -> list[str]:
    """83aa06e did not note a split that held the test examples, but its path or loss tells."""
    tested = set(map(epath.Path, values["test"]))
    loss = metrics.get("ood_loss")
    return [
        split
        for split, path in {"id": values["dev"], "ood_dev": values["ood_dev"]}.items()
        if (path and epath.Path(path) in tested)
        or (loss and math.isclose(metrics.get(f"{split}_loss") or 0, loss, rel_tol=1e-5))
    ]


def _builds_on(record: Mapping[str, Any], base: Mapping[str, Any]) -> bool:
    """A society named its base. A run on regions did not name its encoder."""
    ours = record["settings"]
    theirs = base["settings"]
    if ours.get("encoding") != "regions":
        return record["notes"].get("base") == base["run_id"]
    seed = ours["seed"] if ours["data_seed"] is None else ours["data_seed"]
    world = ("pair", "diversity", "hold_out", "max_objects", "image_size")
    return (seed, ours["encoder_steps"]) == (theirs["seed"], theirs["steps"]) and all(
        ours[name] == theirs[name] for name in world
    )


def _origin(family: str, values: Mapping[str, Any], command: str | None) -> dict[str, Any]:
    """83aa06e recorded the command alone. Without that, every setting counts as chosen."""
    cells = {name: value for name, value in values.items() if name not in ("seed", "model_fields")}
    cells |= {f"model.{name}": str(value) for name, value in values.get("model_fields", ())}
    if command is None:
        given = {name: value for name, value in cells.items() if not name.endswith("_digest")}
        return {"preset": "", "given": given, "swept": {}, "usual": []}
    flags = set(re.findall(r"(?:--|, )([\w.]+)", command))
    presets = re.findall(r"preset[= ]'?(\w+)", command)
    preset = presets[-1] if presets else "quick"
    if (family, preset, values["model"]) == ("entropy", "paper", "rnn"):
        flags.add("teacher_forcing")  # Today's recipe, like the paper's, goes without.
    swept = _SWEPT.get(family, cells.keys() - _SEQ2SEQ.keys() | {"model"})
    return {
        "preset": preset,
        "given": {name: cells[name] for name in sorted(cells.keys() & flags)},
        "swept": {name: cells[name] for name in sorted(set(swept) - flags)},
        "usual": [],
    }
