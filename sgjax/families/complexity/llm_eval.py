"""The paper's pipeline for a pretrained model: probe, pair, prompt, extract and score."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from etils import epath
from tqdm.auto import tqdm

from sgjax.config.runs import Result, Run
from sgjax.config.settings import from_record
from sgjax.engine.job import Job
from sgjax.engine.signals import stop_at_once
from sgjax.engine.task import seed_of_data
from sgjax.errors import UsageError
from sgjax.families.complexity import checkpoint, endpoint, familiarity, prompts, replies, scoring
from sgjax.families.complexity.answers import Instance
from sgjax.families.complexity.familiarity import TestPair
from sgjax.families.complexity.instances import Source
from sgjax.families.complexity.problems import PROBLEMS, Problem
from sgjax.families.complexity.responses import Reply, Request, Responses
from sgjax.families.complexity.settings import ComplexitySettings
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint
from sgjax.store.directory import Store

Tests = dict[Problem, list[TestPair]]


def results(job: Job) -> Iterator[Result]:
    if job.pending and job.options.several_hosts:
        raise UsageError("A pretrained model is asked from one host. Leave out --distributed.")
    for run in job.pending:
        settings: Any = run.settings
        responses = Responses(job.directory, settings)
        _ask(settings, job.options, responses, "Probing", _all_probes(settings))
        tests = _tests(settings, responses)
        _ask(settings, job.options, responses, "Solving", _questions(settings, tests))
        yield _scored(run, tests, responses)


def workload(runs: Sequence[Run], directory: epath.Path) -> str:
    """Counts the requests, for a dry run."""
    total = 0
    left: set[tuple[str, Request]] = set()
    unknown = 0
    for settings in (r.settings for r in runs if isinstance(r.settings, ComplexitySettings)):
        if settings.from_scratch:
            continue
        responses = Responses(directory, settings)
        probes = _all_probes(settings)
        solving = 2 * settings.test_size * len(settings.tasks)
        total += len(probes) + solving
        missing = responses.missing(probes)
        if missing:  # The questions follow from the probes' replies, so they can only be counted.
            unknown += solving
        else:
            missing = responses.missing(_questions(settings, _tests(settings, responses)))
        left |= {(f"{settings.endpoint} {settings.identity}", request) for request in missing}
    if not total:
        return ""
    return f"Requests: {total:,}, of which {len(left) + unknown:,} are still to make."


def rescore(
    directory: epath.PathLike, extract: Callable[[str, bool], object] = replies.extract
) -> pd.DataFrame:
    """Marks the stored replies of a sweep's finished runs again. It needs no model or server.

    Args:
        extract: Maps a reply, and whether a list is wanted, to an int, a list of them or None.

    Returns:
        A row for each instance, with its `reply`, the `answer` read and whether it is `correct`.
    """
    store = Store(directory)
    rows = []
    store.finished_family()
    for record in store.records():
        settings: Any = from_record(ComplexitySettings, record["settings"])
        for row in record["tables"].get("answers", []):
            problem = PROBLEMS[row["task"]]
            reply = Responses(store.directory, settings).reply(row["response"])
            instance = json.loads(row["instance"])
            text = reply.text
            if extract is replies.extract:
                answer: object = _answer(problem, instance, reply)
            else:
                answer = extract(text, problem.answers_list)
            mark = scoring.marked(problem, row["split"], instance, answer)
            about = {"run_id": record["run_id"], "model": settings.model, "seed": settings.seed}
            rows.append(
                {**about, **mark, "instance": row["instance"], "answer": answer, "reply": text}
            )
    if not rows:
        raise UsageError(f"{store.directory} holds no replies. Give a sweep of a pretrained model.")
    return pd.DataFrame(rows)


def parameters_in_name(model: str) -> float:
    """Parses the parameter count from a name such as Qwen1.5-32B, or returns NaN."""
    found = re.search(
        r"(?<![\w.])(\d+(?:\.\d+)?)([bm])(?![a-z0-9])", model.lower().replace("_", "-")
    )
    return float(found[1]) * {"b": 1e9, "m": 1e6}[found[2]] if found else math.nan


def _ask(
    settings: ComplexitySettings, options: Any, responses: Responses, stage: str, requests: list
) -> None:
    if missing := responses.missing(requests):
        respond = checkpoint.respond if settings.endpoint is None else endpoint.respond
        answered = respond(settings, options, missing)
        bar = tqdm(answered, stage, len(missing), disable=not options.progress, mininterval=5)
        with stop_at_once("Stopped. Every reply so far is stored."), bar:
            for request, reply in bar:
                responses.store(request, reply)


def _probes(settings: ComplexitySettings) -> dict[str, list[Request]]:
    count = settings.probes if settings.familiar == "probed" else 0
    seeds = familiarity.generator(seed_of_data(settings), "probes").integers(2**31, size=count)

    def probe(problem: Problem, seed: int) -> Request:
        start = "" if settings.endpoint else prompts.start_of_probe(problem)
        return Request(prompts.probing(problem), settings.probe_tokens, seed, start)

    return {
        name: [probe(PROBLEMS[name], seed) for seed in seeds.tolist()] for name in settings.tasks
    }


def _all_probes(settings: ComplexitySettings) -> list[Request]:
    return [request for of_task in _probes(settings).values() for request in of_task]


def _tests(settings: ComplexitySettings, responses: Responses) -> Tests:
    tests = {}
    size = settings.test_size
    seed = seed_of_data(settings)
    unsampled = settings.endpoint is not None and (settings.probes or 0) > 1
    for name, probes in _probes(settings).items():
        problem = PROBLEMS[name]
        if probes:
            texts = [responses.reply(request.name).text for request in probes]
            unsampled &= len(set(texts)) == 1
            tests[problem] = familiarity.probed_pairs(
                problem, size, texts, settings.unfamiliar, seed
            )
            continue
        familiar, unfamiliar = (
            Source.uniform(pool, familiarity.generator(seed, f"{name} {split}"))
            for split, pool in {
                "id": np.arange(100),
                "ood": familiarity.four_digit_pool(problem),
            }.items()
        )
        tests[problem] = familiarity.known_pairs(problem, size, familiar, unfamiliar)
    if short := [f"{p.name} has {len(pairs)}" for p, pairs in tests.items() if len(pairs) < size]:
        hint = (
            "All probes of a task got the same reply, so the server ignores the temperature. "
            "Turn its sampling on and choose a new --out"
            if unsampled
            else "Raise --probes, which keeps the replies so far"
        )
        raise UsageError(
            f"{settings.model} proposed too few usable inputs for --test_size={size}: "
            f"{', '.join(short)}. {hint}, or give --familiar=uniform."
        )
    return tests


def _question(settings: ComplexitySettings, problem: Problem, instance: Instance) -> Request:
    prompt = prompts.solving(problem, instance)
    return Request(prompt, settings.new_tokens, answers_list=problem.answers_list)


def _answer(problem: Problem, instance: Instance, reply: Reply) -> replies.Extracted | None:
    numbers = [] if problem.name == "tsp" else instance[problem.fields[0]]
    return None if reply.refused else replies.extract(reply.text, problem.answers_list, numbers)


def _questions(settings: ComplexitySettings, tests: Tests) -> list[Request]:
    pairs = ((problem, pair) for problem in tests for pair in tests[problem])
    return [_question(settings, problem, side.instance) for problem, pair in pairs for side in pair]


def _scored(run: Run, tests: Tests, responses: Responses) -> Result:
    settings: Any = run.settings
    marks = []
    chances = {}
    for problem, pairs in tests.items():
        for split, side in zip(scoring.SPLITS, zip(*pairs, strict=True), strict=True):
            chances[problem.name, split] = scoring.chance(problem, (e.instance for e in side))
            for example in side:
                name = _question(settings, problem, example.instance).name
                reply = responses.reply(name)
                answer = _answer(problem, example.instance, reply)
                mark = scoring.marked(problem, split, example.instance, answer)
                mark |= {"truncated": reply.truncated, "refused": reply.refused}
                mark["lost"] = not mark["correct"] and (reply.truncated or not mark["parsed"])
                mark |= {"adapted": reply.adapted, "repaired": example.repaired, "response": name}
                mark |= {"instance": json.dumps(example.instance), "answer": str(answer)}
                marks.append(mark)
    metrics, tables = scoring.summary(marks, chances)
    metrics["parameters"] = (
        parameters_in_name(settings.model)
        if settings.endpoint
        else llama_checkpoint.parameter_count(hub.folder(settings.model))
    )
    return Result(run, metrics, {**tables, "answers": marks})
