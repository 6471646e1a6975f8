"""Linear regression in context, pretrained on few tasks or on many (arXiv:2306.15063).

python -m launch.dataset_sweep --generator=examples.in_context_regression:generate --output=values \
  --model=decoder_only --generator.tasks=2,16,128,1024
"""

import numpy as np


def generate(rng, tasks=16, features=4, points=12, noise=0.25):
    draw = np.random.default_rng(rng.getrandbits(64))
    pretraining = draw.normal(size=(tasks, features))

    def example(weights):
        x = draw.normal(size=(points, features))
        y = x @ weights + draw.normal(size=points) * noise**0.5
        # Each place holds a point and the answer to the one before, and asks for its own answer.
        source = np.column_stack([x, np.append(0, y[:-1])])
        return {"source": source, "target": y}

    return {
        "train": [example(w) for w in draw.choice(pretraining, 100_000)],
        "id": [example(w) for w in draw.choice(pretraining, 1000)],
        "ood": [example(w) for w in draw.normal(size=(1000, features))],
    }
