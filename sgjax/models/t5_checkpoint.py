"""Reads a checkpoint of the original T5 into the parameters of our Transformer in T5Style."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgjax.arrays import PyTree
from sgjax.errors import UsageError
from sgjax.models import hub

_ATTENTION = {"query": "q", "key": "k", "value": "v", "output": "o"}
_FEED_FORWARD = {"value": "wi", "output": "wo"}
_PAD, _EOS, _UNKNOWN = range(3)  # T5's own ids. Its decoder starts from the padding token.


def sizes(folder: Path) -> dict[str, int]:
    """Returns the width, layers and heads. Refuses a network that T5Style does not build."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        kind = config["model_type"]
        if kind != "t5":
            raise UsageError(f"{folder} holds a {kind} model. Only T5 can be fine-tuned here.")
        width, layers, heads = config["d_model"], config["num_layers"], config["num_heads"]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise UsageError(f"{folder / 'config.json'} is damaged ({error!r}). Restore it.") from None
    needed = {
        "feed_forward_proj": "relu",
        "tie_word_embeddings": True,
        "scale_decoder_outputs": True,  # Transformers 5 marks untied embeddings only here.
        "d_ff": 4 * width,
        "d_kv": width // heads,
        "num_decoder_layers": layers,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "layer_norm_epsilon": 1e-6,
    }
    for name, value in needed.items():
        if config.get(name, value) not in (value, None):
            raise UsageError(
                f"{folder} has {name}={config[name]}, and our T5 has {value}. "
                "Use the original T5, such as hf:google-t5/t5-small."
            )
    return {"width": width, "layers": layers, "heads": heads}


def parameters(folder: Path) -> dict[str, PyTree]:
    """Loads the weights, with the checkpoint's own vocabulary of word pieces."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        tensors = {k: v for path in hub.weight_files(folder) for k, v in load_file(path).items()}
        return _converted(tensors, sizes(folder)["layers"])
    except (SafetensorError, KeyError) as error:
        raise UsageError(f"{folder} holds an incomplete T5 ({error!r}). Restore it.") from None


def for_words(folder: Path, words: Sequence[str]) -> dict[str, PyTree]:
    """Loads the weights for our vocabulary. A word's embedding is the mean of its pieces'."""
    from tokenizers import Tokenizer

    tokenizer, params = Tokenizer.from_file(str(folder / "tokenizer.json")), parameters(folder)
    pieces = [tokenizer.encode(word, add_special_tokens=False).ids or [_UNKNOWN] for word in words]
    table = params["embedding"]["table"]
    rows = [table[ids].mean(0) for ids in ([_PAD], [_PAD], [_EOS], [_UNKNOWN], *pieces)]
    return {**params, "embedding": {"table": np.stack(rows)}}


def _converted(tensors: dict[str, np.ndarray], layers: int) -> dict[str, PyTree]:
    def weight(name: str) -> np.ndarray:
        return tensors[f"{name}.weight"].astype(np.float32)

    params: dict[str, PyTree] = {"embedding": {"table": weight("shared")}}
    for stack in ("encoder", "decoder"):
        parts = [("attention", "SelfAttention", _ATTENTION)]
        if stack == "decoder":
            parts.append(("cross_attention", "EncDecAttention", _ATTENTION))
        parts += [("feed_forward", "DenseReluDense", _FEED_FORWARD)]
        bias = weight(f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias")
        params[stack] = {"positions": {"table": bias}}
        params[stack]["norm"] = {"scale": weight(f"{stack}.final_layer_norm")}
        for layer in range(layers):
            block: dict[str, PyTree] = params[stack].setdefault(f"layer_{layer}", {})
            for index, (ours, theirs, matrices) in enumerate(parts):
                at = f"{stack}.block.{layer}.layer.{index}"
                block[f"{ours}_norm"] = {"scale": weight(f"{at}.layer_norm")}
                block[ours] = {
                    name: {"kernel": weight(f"{at}.{theirs}.{matrix}").T}
                    for name, matrix in matrices.items()
                }
    return params
