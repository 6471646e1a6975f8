"""Copying a string of letters, after Jelassi et al. (2024), arXiv:2402.01032.

python -m launch.dataset_sweep --generator=examples.copying:generate --model=decoder_only,mamba
"""

import string


def example(rng, length):
    letters = " ".join(rng.choices(string.ascii_lowercase, k=length))
    return {"source": letters, "target": letters}


def generate(rng, trained=12, tested=24):
    return {
        "train": lambda rng, step: example(rng, rng.randint(1, trained)),
        "ood": [example(rng, n) for n in range(trained + 1, tested + 1) for _ in range(64)],
    }
