"""How induction heads form (arXiv:2209.11895): python examples/induction_heads.py"""

import numpy as np

import sgjax

N = 8  # A test has so many words, and then the same again.


def generate(rng):
    def texts(count, lengths):
        return [{"text": 2 * rng.sample(range(32), rng.choice(lengths))} for _ in range(count)]

    return {"train": texts(50_000, range(4, 13)), "ood": texts(128, [N])}


def induction(run):
    texts, name = run.data["ood"], "decoder/layer_1/attention"
    repeat = np.arange(N + 1, 2 * N)  # The columns of the second half's words, but for the last.

    def accuracy(logits):
        return np.mean(logits.argmax(-1)[:, repeat] == texts.target[:, repeat])

    logits, layers = run.apply(texts, intermediates=True)
    weights = layers[f"{name}/weights"][..., -logits.shape[1] :, -logits.shape[1] :]
    scores = weights[:, :, repeat, repeat - N + 1].mean((0, 2))  # [head]
    without = {f"{name}/heads/output": lambda heads: heads.at[:, :, scores.argmax()].set(0)}
    found = {"prefix_matching": scores.max(), "accuracy": accuracy(logits)}
    return found | {"accuracy_without_head": accuracy(run.apply(texts, edit=without))}


if __name__ == "__main__":
    flags = {"model": "decoder_only", "positions": "rope", "layers": 2, "heads": 2, "width": 32}
    flags |= {"steps": 3000, "schedule": "constant", "warmup_steps": 100, "learning_rate": 3e-3}
    flags |= {"dropout": 0, "seeds": "0-9", "evaluate_at": "every:100", "measure": induction}
    sgjax.sweep("pairs", generator=generate, out="runs/induction", **flags)
    scores = ["prefix_matching", "accuracy", "accuracy_without_head"]
    axes = sgjax.plot("runs/induction", "step", scores, labels={scores[2]: "Without that head"})
    axes.figure.savefig("induction_heads.png", dpi=200)
