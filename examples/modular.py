"""Modular addition, on which a network groks: it fits long before it generalizes.

python -m launch.dataset_sweep --flagfile=experiments/pairs/grokking/study.flags
"""


def generate(rng, modulus=31, fraction=0.5):
    """Every sum, of which a share `fraction` is for training."""
    sums = [(f"{a} {b}", f"{(a + b) % modulus}") for a in range(modulus) for b in range(modulus)]
    rng.shuffle(sums)
    seen = round(fraction * len(sums))
    return {"train": sums[:seen], "id": sums[:seen], "ood": sums[seen:]}
