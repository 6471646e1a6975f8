"""The four regular tasks of Delétang et al. (2023), arXiv:2207.02098, for state tracking.

python -m launch.dataset_sweep --generator=examples.regular:generate --output=label --model=lstm
"""


def example(rng, task, length):
    if task == "modular_arithmetic":  # Digits at the even places, so the length must be odd.
        words = [rng.choice("+-*" if i % 2 else "01234") for i in range(length - 1 + length % 2)]
        answer = eval("".join(words)) % 5
    elif task == "cycle_navigation":  # A step back, none, or one forward.
        words = rng.choices("012", k=length)
        answer = (words.count("2") - words.count("0")) % 5
    else:
        words = rng.choices("ab", k=length)
        answer = {"parity": words.count("b") % 2, "even_pairs": int(words[0] != words[-1])}[task]
    return {"source": " ".join(words), "target": str(answer)}


def generate(rng, task="parity", trained=40, tested=100):
    return {
        "train": lambda rng, step: example(rng, task, rng.randint(1, trained)),
        "ood": [example(rng, task, n) for n in range(trained + 1, tested + 1) for _ in range(32)],
    }
