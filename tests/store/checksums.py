"""A family of pairs that trains nothing. Each run's score is a checksum of its examples."""

import dataclasses
import zlib

from sgjax.config.runs import Result
from sgjax.families import pairs


def checksum(splits):
    """Of {split: pairs}. The holdout is still training data here."""
    train = sorted([*splits["train"], *splits.get("id", [])])
    return zlib.crc32(repr([train, sorted(splits["ood"])]).encode()) % 10**6


def family(trained=None):
    def execute(job):
        for run in job.pending:
            corpus = run.settings.examples
            splits = {
                name: list(
                    zip(corpus.texts(name, "source"), corpus.texts(name, "target"), strict=True)
                )
                for name in corpus.parts
            }
            if run.id not in job.trained and trained is not None:
                trained.append(run.settings)
            (job.directory / "checkpoints/weights/none").mkdir(parents=True, exist_ok=True)
            yield Result(run, {"checksum": checksum(splits)}, notes={"weights": "none"})

    return dataclasses.replace(
        pairs.FAMILY, execute=execute, present=lambda _: [], headline=["checksum"]
    )
