"""Addition of two numbers, tested on longer ones. The sum is written from its last digit.

  python -m launch.dataset_sweep --generator=examples.addition:generate --generator.digits=5,10,20 \
    --model=decoder_only --seeds=0-9
"""


def generate(rng, digits=5, examples=2000):
    def number(fewest, most):
        return rng.randrange(10 ** rng.randint(fewest, most))

    def problem(fewest, most):
        first, second = number(fewest, most), number(fewest, most)
        return " ".join(f"{first}+{second}"), " ".join(reversed(str(first + second)))

    return {
        "train": [problem(1, digits) for _ in range(examples)],
        "ood": [problem(digits + 1, 2 * digits) for _ in range(300)],
    }
