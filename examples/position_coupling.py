"""Addition in which digits of one significance share a position id (arXiv:2405.20671).

python -m launch.dataset_sweep --generator=examples.position_coupling:generate --model=decoder_only
"""


def example(rng, digits, coupled, start):
    first, second = (rng.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
    source = [*str(first), "+", *str(second), "="]
    target = list(reversed(f"{first + second:0{digits + 1}}"))  # From its last digit.
    ids = [start + place for place in range(len(source) + len(target))]
    if coupled:  # An id counts the place from the left, and the sum has one place more.
        of_number = [start + 1 + place for place in range(digits + 1)]
        ids = [*of_number, *of_number, *range(start + digits, start - 1, -1)]
    sides = {"source": source, "target": target, "digits": digits}
    return sides | {"source_positions": ids[: len(source)], "target_positions": ids[len(source) :]}


def generate(rng, coupled=True, trained=10, tested=20):
    def train(rng, step):  # A random start lets training reach every id that a test has.
        digits = rng.randint(1, trained)
        spare = (tested - digits) * (1 if coupled else 3)
        return example(rng, digits, coupled, rng.randint(0, spare))

    tests = [example(rng, n, coupled, 0) for n in range(trained + 1, tested + 1) for _ in range(50)]
    return {"train": train, "ood": tests}
