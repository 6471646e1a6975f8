"""Multi-query associative recall (arXiv:2312.04927): each key comes again, and asks for its value.

python -m launch.dataset_sweep --generator=examples.associative_recall:generate --output=tags \
  --metric=token_accuracy --model=decoder_only,mamba --generator.pairs=4,16
"""

IGNORED = -100


def example(rng, pairs, words):
    keys = rng.sample(range(words), pairs)
    values = {key: words + rng.randrange(words) for key in keys}
    stated = [token for key in keys for token in (key, values[key])]
    queries = rng.sample(keys, pairs)
    return stated + queries, [IGNORED] * len(stated) + [values[key] for key in queries]


def generate(rng, pairs=8, words=64):
    return {
        "train": lambda rng, step: example(rng, pairs, words),
        "ood": [example(rng, pairs, words) for _ in range(500)],  # New examples of the same kind.
    }
