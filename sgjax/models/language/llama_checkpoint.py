"""Reads a Hugging Face checkpoint of the Llama or Qwen2 architecture into our decoder."""

import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp

from sgjax.arrays import PyTree
from sgjax.errors import UsageError
from sgjax.models import hub
from sgjax.models.language.transformer import CausalTransformer
from sgjax.models.style import LlamaStyle

_MATRICES = {
    ("attention", "self_attn"): {"query": "q", "key": "k", "value": "v", "output": "o"},
    ("feed_forward", "mlp"): {"gate": "gate", "value": "up", "output": "down"},
}
_NORMS = {"attention_norm": "input_layernorm", "feed_forward_norm": "post_attention_layernorm"}
_STRETCH = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


def network(folder: Path) -> CausalTransformer:
    """Refuses a checkpoint that LlamaStyle does not build."""
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
        if (kind := config["model_type"]) not in ("llama", "qwen2"):
            raise UsageError(
                f"{folder} holds a {kind} model, and we build Llama's and Qwen2's architectures "
                "alone. Choose one such as hf:HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        width = config["hidden_size"]
        heads = config["num_attention_heads"]
        # Transformers 5 gathers what earlier versions kept under rope_theta and rope_scaling.
        rope = config | (config.get("rope_parameters") or config.get("rope_scaling") or {})
        rope_type = rope.get("rope_type", rope.get("type", "default"))
        needed = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False}
        needed |= {"head_dim": width // heads, "use_sliding_window": False}
        if kind == "qwen2":  # Its biases are no option.
            del needed["attention_bias"]
        if rope_type != "llama3":
            needed["rope_type"] = "default"
        for name, value in needed.items():
            if (found := (config | {"rope_type": rope_type}).get(name)) not in (value, None):
                raise UsageError(
                    f"{folder} has {name}={found}, and our decoder has {value}. Choose another."
                )
        style = LlamaStyle(
            feed_forward=config["intermediate_size"],
            sharing_heads=heads // (config.get("num_key_value_heads") or heads),
            epsilon=config.get("rms_norm_eps", 1e-6),
            rope_base=rope.get("rope_theta", 10_000),
            rope_stretch=tuple(rope[name] for name in _STRETCH) if rope_type == "llama3" else (),
            attention_biases=kind == "qwen2",
        )
        shape = (config["vocab_size"], width, config["num_hidden_layers"], heads)
        return CausalTransformer(*shape, style, tied=config.get("tie_word_embeddings", False))
    except (json.JSONDecodeError, KeyError, TypeError, ZeroDivisionError) as error:
        raise UsageError(f"{path} is damaged ({error!r}). Restore it.") from None


def parameter_count(folder: Path) -> int:
    shapes = jax.eval_shape(network(folder).initial, jax.random.key(0))
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))


def parameters(folder: Path, precision: str = "float32") -> dict[str, PyTree]:
    """Loads the weights: the layers' matrices in `precision`, and the rest in float32."""
    from safetensors import SafetensorError
    from safetensors.flax import load_file

    model = network(folder)
    matrix_type = jnp.bfloat16 if precision == "bfloat16" else jnp.float32
    tensors: dict[str, jax.Array] = {}

    def weight(name: str, dtype: jax.typing.DTypeLike = jnp.float32) -> jax.Array:
        tensor = tensors.pop(f"{name}.weight")
        if tensor.dtype.itemsize < 2 or not jnp.issubdtype(tensor.dtype, jnp.floating):
            raise UsageError(
                f"{folder} is quantised, to {tensor.dtype}. Choose its full-precision original."
            )
        return tensor.astype(dtype)

    try:
        for path in hub.weight_files(folder):
            tensors |= load_file(path)
        stack: dict[str, PyTree] = {"norm": {"scale": weight("model.norm")}}
        for layer in range(model.layers):
            at = f"model.layers.{layer}"
            block: dict[str, PyTree] = {
                o: {"scale": weight(f"{at}.{t}")} for o, t in _NORMS.items()
            }
            for (ours, theirs), matrices in _MATRICES.items():
                block[ours] = {
                    name: {"kernel": weight(f"{at}.{theirs}.{matrix}_proj", matrix_type).T}
                    for name, matrix in matrices.items()
                }
            if isinstance(model.style, LlamaStyle) and model.style.attention_biases:
                for name in ("query", "key", "value"):
                    bias = tensors.pop(f"{at}.self_attn.{name[0]}_proj.bias")
                    block["attention"][name]["bias"] = bias.astype(jnp.float32)
            stack[f"layer_{layer}"] = block
        params = {"stack": stack, "embedding": {"table": weight("model.embed_tokens")}}
        return params if model.tied else {**params, "head": {"table": weight("lm_head")}}
    except (SafetensorError, KeyError) as error:
        raise UsageError(
            f"The weights in {folder} are incomplete ({error!r}). Restore them."
        ) from None
