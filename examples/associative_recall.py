"""Multi-query associative recall (arXiv:2312.04927): each key comes again, and asks for its value.

python -m launch.dataset_sweep --generator=examples.associative_recall:generate --output=tags \
  --metric=token_accuracy --model=decoder_only,mamba
"""

IGNORED = -100


def example(rng, pairs, words):
    keys = rng.sample(range(words), pairs)
    values = {key: words + rng.randrange(words) for key in keys}
    stated = [token for key in keys for token in (key, values[key])]
    queries = rng.sample(keys, pairs)
    target = [IGNORED] * len(stated) + [values[key] for key in queries]
    return {"source": stated + queries, "target": target, "pairs": pairs}


def generate(rng, most_pairs=16, words=64):
    # With many pairs alone, a small model stays for long at guessing among the stated values.
    counts = range(1, most_pairs + 1)
    return {
        "train": lambda rng, step: example(rng, rng.choice(counts), words),
        "ood": [example(rng, pairs, words) for pairs in counts for _ in range(50)],  # As trained.
    }
