"""Draws a sweep from a seed: its data, its flags and the command that then grows it."""

import dataclasses
import random
from typing import Any

from tests.random_sweeps import data
from tests.random_sweeps.data import Files, Generator, Knobs

CHOOSE_POSITIONS = ("transformer", "decoder_only", "cogs_transformer")
TRANSFORMERS = (
    *CHOOSE_POSITIONS,
    *["transformer_learned", "transformer_rope", "transformer_rope_published"],
    *["transformer_relative", "csordas_absolute", "csordas_relative", "t5"],
)
USERS_ENCODER_DECODER = "tests.random_sweeps.users_code:Aligned"
USERS_DECODER = "tests.random_sweeps.users_code:Summing"
USERS_METRIC = "tests.random_sweeps.users_code:shared_words"
DECODERS = ("decoder_only", "decoder_only_lstm", "mamba", "xlstm", USERS_DECODER)
ONLY_SEQUENCES = ("cnn", USERS_ENCODER_DECODER)
MODELS = tuple(dict.fromkeys([*TRANSFORMERS, *DECODERS, *ONLY_SEQUENCES, "rnn", "gru", "lstm"]))
POSITIONS = ("none", "sinusoid", "learned", "rope", "alibi", "relative", "randomized")
METRICS = ("exact_match", "token_accuracy", USERS_METRIC)
DIVERGING_RATE = 1e30
# What the first command sweeps, with weights. Most of these compile a program for each value.
_CONDITIONS = {"one": 5, "leaked": 3, "longest": 1, "learning_rate": 2, "model": 1}
RATES = {"sgd": 0.3, "momentum": 0.05, "adagrad": 0.1, "lion": 0.005, "adam": 0.02, "rmsprop": 0.01}


@dataclasses.dataclass(frozen=True)
class Command:
    """One call of `sgjax.sweep`. A flag whose value is a list is swept.

    Attributes:
        knobs: The conditions of the data. They differ in one knob.
        mistake: Words of the UsageError that it must end in, if any.
    """

    data: Files | Generator
    knobs: tuple[Knobs, ...]
    flags: dict[str, Any]
    mistake: str | None = None

    def changing(self, **flags: Any) -> "Command":
        return dataclasses.replace(self, flags=self.flags | flags)


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Two commands that are given in one directory.

    Attributes:
        source: The sweep that they start from, if any. It has a directory of its own.
        growth: What `second` adds to `first`.
        redraws: Whether `sgjax.report` then writes each report again.
    """

    source: Command | None
    first: Command
    second: Command
    growth: str
    saves_figures: bool
    redraws: bool


def draw(seed: int) -> Sweep:
    def rng(part: str) -> random.Random:
        return random.Random(f"{seed}/{part}")

    output = rng("output").choice(["sequence", "sequence", "label", "tags"])
    form = rng("form").choice(["tsv", "jsonl", "lists", "stream"])
    network = _network(rng("network"), output, form)
    training = _training(rng("training"), network, output, form)
    examples, data_flags = _data(rng("data"), output, form, "patience" in training)
    network["characters"] = examples.language.characters
    flags = {"output": output, **data_flags, **network, **training, **_options(rng("options"))}
    knobs = Knobs(rng("longest").choice([2, 3, 3, 4]), rng("leaked").choice([0, 0, 3, 8]))
    first = Command(examples, (knobs,), flags)
    source = None
    if rng("warm").random() < 0.15:
        source, first = _warm_start(rng("source"), first, network)
    first = _conditions(rng("conditions"), first, source is not None)
    if rng("mistaken").random() < 0.05:
        first = _mistaken(rng("mistake"), first)
    growth, second = _grown(rng("growth"), first)
    if source:
        source = source.changing(seeds=second.flags["seeds"])
    saves_figures = rng("figures").random() < 0.08
    return Sweep(source, first, second, growth, saves_figures, rng("report").random() < 0.1)


def _data(
    rng: random.Random, output: str, form: str, stops_early: bool
) -> tuple[Files | Generator, dict[str, Any]]:
    language = data.language(rng, output, form, stops_early)
    flags: dict[str, Any] = {"metric": rng.choice([METRICS[0], *METRICS])}
    if output == "tags" and rng.random() < 0.3:
        flags["metric"] = "token_accuracy"
    if form in ("lists", "stream"):
        if rng.random() < 0.4:
            flags["data_seed"] = rng.randint(0, 9)
        return Generator(language, 0, form == "stream", curriculum=rng.random() < 0.5), flags
    if language.attributes:
        flags["attribute_columns"] = tuple(language.attributes)
    if rng.random() < 0.5:
        flags["category_column"] = "kind"
    if rng.random() < 0.4:
        flags["any_answer"] = True
    lists = form == "jsonl" and rng.random() < 0.6
    blank = rng.choice(["", "NA", "n/a"])
    return Files(language, 0, form, blank, lists, annotated_training=rng.random() < 0.7), flags


def _models(output: str) -> list[str]:
    return [name for name in MODELS if output == "sequence" or name not in ONLY_SEQUENCES]


def _network(rng: random.Random, output: str, form: str) -> dict[str, Any]:
    """The flags that `--init_from` inherits."""
    model = rng.choice([*_models(output), "transformer", "decoder_only", USERS_DECODER])
    flags: dict[str, Any] = {"model": model}
    if ":" in model:
        flags["model.hidden"] = rng.choice([12, 16])
        return flags
    flags |= {"width": 16, "layers": 1}
    if model in (*TRANSFORMERS, "xlstm"):
        flags["heads"] = rng.choice([1, 2])
    if model in CHOOSE_POSITIONS and rng.random() < 0.8:
        flags["positions"] = rng.choice(POSITIONS)
    if model in TRANSFORMERS and rng.random() < 0.12:
        flags |= {"shared_layers": True, "layers": 2}
    can_copy = model in TRANSFORMERS and model not in DECODERS and output == "sequence"
    if can_copy and rng.random() < 0.4:
        is_files = form in ("tsv", "jsonl")
        flags["copy_lexicon" if is_files and rng.random() < 0.3 else "copy_source"] = True
    if model == "cnn" and rng.random() < 0.5:
        flags["kernel_size"] = rng.choice([1, 3])
    return flags


def _training(
    rng: random.Random, network: dict[str, Any], output: str, form: str
) -> dict[str, Any]:
    model = network["model"]
    flags: dict[str, Any] = {
        "seeds": rng.sample(range(6), rng.choice([1, 1, 2, 2, 3])),
        "steps": rng.choice([3, 30, 60, 60]),
        "batch_size": rng.choice([1, 3, 8, 8, 16, 16, 128]),
        "evaluations": rng.choice([1, 2, 3]),
        "learning_rate": 0.02,
    }
    if rng.random() < 0.3:
        flags["optimizer"] = rng.choice(list(RATES))
        flags["learning_rate"] = RATES[flags["optimizer"]]
    if rng.random() < 0.3:
        flags["schedule"] = rng.choice(["constant", "cosine", "linear", "inverse_sqrt"])
    if rng.random() < (0.4 if form == "stream" else 0.15):
        flags |= {"patience": 1, "evaluations": min(10, flags["steps"])}
    if rng.random() < 0.2:
        flags["precision"] = rng.choice(["bfloat16", "bfloat16", "tensorfloat32"])
    if rng.random() < 0.2:
        flags["label_smoothing"] = 0.1
    if ":" not in model and model not in ("mamba", "xlstm"):
        flags["dropout"] = rng.choice([0.0, 0.1])
    if output == "sequence" and model in DECODERS and rng.random() < 0.4:
        flags["loss_on"] = "all"
    if output == "sequence" and rng.random() < 0.12:
        flags["teacher_forcing"] = False
    if form != "stream" and rng.random() < 0.2:
        flags["augment"] = rng.choice(["lexical", "rebalance"])
    if rng.random() < 0.2:
        flags["keep_steps"] = (0, 2)
    return flags


def _options(rng: random.Random) -> dict[str, Any]:
    flags: dict[str, Any] = {}
    if rng.random() < 0.4:
        flags["layout"] = rng.choice(["mesh", "cores"])
    if rng.random() < 0.3:
        flags["parallel"] = rng.choice([1, 2, 3])
    return flags


def _warm_start(
    rng: random.Random, command: Command, network: dict[str, Any]
) -> tuple[Command, Command]:
    """Returns a source with other lengths and perhaps another word, and the command after it."""
    language = command.data.language
    if rng.random() < 0.5:
        words, answers = (*language.words[:-1], data.NEW_WORD), language.answers
        language = dataclasses.replace(language, words=words, answers=answers)
    knobs = Knobs(longest=rng.choice([2, 4, 5]))
    source = Command(_with_language(command.data, language), (knobs,), command.flags)
    flags = dict(command.flags)
    if rng.random() < 0.5:  # They then come from the source.
        flags = {name: flags[name] for name in flags if name not in network}
        if ":" in network["model"]:
            flags["model"] = network["model"]
    return source, dataclasses.replace(command, flags=flags | {"init_from": "source"})


def _with_language(examples: Files | Generator, language: data.Language) -> Files | Generator:
    if isinstance(examples, Files):
        return dataclasses.replace(examples, language=language)
    return Generator(language, examples.salt, examples.stream, examples.curriculum)


def _conditions(rng: random.Random, command: Command, is_warm: bool) -> Command:
    flags = command.flags
    (kind,) = rng.choices(list(_CONDITIONS), list(_CONDITIONS.values()))
    if kind in Knobs._fields:
        command = _with_another(command, kind)
    elif kind == "learning_rate":
        command = command.changing(learning_rate=[flags["learning_rate"], 1e-4])
    elif kind == "model" and not is_warm:
        others = [name for name in _models(flags["output"]) if name != flags["model"]]
        if "positions" in flags:  # The other Transformers refuse it.
            others = [n for n in others if n in CHOOSE_POSITIONS or n not in TRANSFORMERS]
        command = command.changing(model=[flags["model"], rng.choice(others)])
    if kind != "one" or is_warm:
        command = command.changing(seeds=flags["seeds"][: rng.choice([1, 1, 2])])
    if kind == "learning_rate" and rng.random() < 0.25:
        command = command.changing(learning_rate=[flags["learning_rate"], DIVERGING_RATE])
    return command


def _with_another(command: Command, knob: str) -> Command:
    last = command.knobs[-1]
    step = {"longest": 1, "leaked": 4}[knob]
    another = last._replace(**{knob: getattr(last, knob) + step})
    return dataclasses.replace(command, knobs=(*command.knobs, another))


def _mistaken(rng: random.Random, command: Command) -> Command:
    """Adds a flag that applies to none of the runs, or that contradicts the others."""
    flags = command.flags
    models = flags.get("model", [])
    models = set(models) if isinstance(models, list) else {models}
    mistakes: list[tuple[str, Any]] = [("metric", "exact")]
    if models and "cnn" not in models:
        mistakes.append(("kernel_size", 3))
    if flags["output"] != "sequence":
        mistakes += [("loss_on", "all"), ("teacher_forcing", False)]
    if models and models <= {"mamba", "xlstm"}:
        mistakes.append(("dropout", 0.2))
    if isinstance(command.data, Files):
        mistakes.append(("data_seed", 1))
    elif command.data.stream:
        mistakes.append(("augment", "lexical"))
    name, value = rng.choice(mistakes)
    return dataclasses.replace(command.changing(**{name: value}), mistake=f"--{name}")


def _grown(rng: random.Random, command: Command) -> tuple[str, Command]:
    flags = command.flags
    growth = rng.choice(["seeds", "seeds", "knob", "test", "metric"])
    if growth == "seeds":
        return growth, command.changing(seeds=[*flags["seeds"], 7])
    if growth == "knob":
        lengths = {knobs.longest for knobs in command.knobs}
        return growth, _with_another(command, "longest" if len(lengths) > 1 else "leaked")
    if growth == "metric":
        others = [name for name in METRICS if name != flags["metric"]]
        return growth, command.changing(metric=rng.choice(others))
    language = command.data.language
    language = dataclasses.replace(language, tests=(*language.tests, "later"))
    return growth, dataclasses.replace(command, data=_with_language(command.data, language))
