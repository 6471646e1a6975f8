"""The first losses of every model and family, and those of the format-1 wave when it resumes.

`fixtures/losses.json` holds them. After a change that raises a revision or a patch,
`python -m tests.pins` writes it again.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

from sgjax import families
from sgjax.config import grid
from sgjax.config.options import Options
from sgjax.engine.sweep import Sweep
from sgjax.store.catalog import Catalog
from sgjax.store.directory import Store

FIXTURES = Path(__file__).parent / "fixtures"

_SHORT = {"seeds": 1, "steps": 4, "evaluations": 2, "warmup": 0.25, "learning_rate": 3e-3}
_ENTROPY = {"entropy": 1.5, "num_verbs": 4, "heads": 2}
_OBJECTS = {"encoding": "entangled"}
_ENCODER_DECODERS = (
    *("transformer_rope", "transformer_rope_published", "transformer_relative"),
    *("transformer_learned", "cogs_transformer", "t5", "decoder_only"),
    *("cnn", "rnn", "gru", "lstm", "equivariant", "examples.my_model:Translator"),
)
CASES = {
    "entropy-transformer": ("entropy", {**_ENTROPY, "layers": 2}),
    **{f"entropy-{name}": ("entropy", {**_ENTROPY, "model": name}) for name in _ENCODER_DECODERS},
    "entropy-rebalance": ("entropy", {**_ENTROPY, "augment": "rebalance"}),
    "pairs": ("pairs", {"train": "train.tsv", "test": "test.tsv", "augment": "lexical"}),
    **{
        f"rules-{name}": ("rules", {"model": name, "language": "L4", "layers": 2, "heads": 2})
        for name in ("linear", "lstm", "transformer", "mamba", "xlstm")
    },
    **{
        f"diversity-{name}": (
            "diversity",
            {"model": name, "pair": "cyan_cylinder", **_OBJECTS, **more},
        )
        for name, more in {
            "tensor_nmn": {},
            "lxmert": {},
            "lxmert_pretrained": {"pretrain_steps": 2},
        }.items()
    },
    "complexity": ("complexity", {}),
    "masking": (
        "masking",
        {"arm": "restricted", "pretrain_steps": 4, "pretrain_for": "restricted"},
    ),
}


def flags_of(case):
    """The family and flags of a case, whose files are written to the working directory."""
    name, flags = CASES[case]
    commands = [[verb, *["twice"] * times] for verb in "abcde" for times in range(4)]
    lines = [f"{' '.join(c)}\t{' '.join([c[0].upper()] * 2 ** (len(c) - 1))}\n" for c in commands]
    Path("train.tsv").write_text("".join(lines[:-3]))
    Path("test.tsv").write_text("".join(lines[-3:]))
    return families.load(name), {**_SHORT, **flags}


def losses(case, **changes):
    family, flags = flags_of(case)
    return _curve(family, {**flags, **changes}, tempfile.mkdtemp(dir="."))


def resumed_losses():
    """Seed 1 of the format-1 directory goes on from step 20 of 40."""
    shutil.copytree(FIXTURES / "format_1", "format_1")
    return _curve(families.load("entropy"), {"entropy": 3, "seeds": 1}, "format_1")


def _curve(family, flags, out):
    store = Store(out)
    catalog = Catalog(family, store, family.inputs, lambda work: work())
    (run,) = catalog.identify(grid.expand(family, "smoke", flags))
    with Sweep.open(family, store, Options(progress=False), "") as sweep:
        sweep.finish([run])
    curve = store.record(run.id)["tables"]["curves"]
    return {name: [row[name] for row in curve] for name in curve[0] if name.endswith("_loss")}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        found = {**{case: losses(case) for case in CASES}, "format 1": resumed_losses()}
    (FIXTURES / "losses.json").write_text(json.dumps(found, indent=1) + "\n")
