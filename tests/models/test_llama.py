import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sgjax
from sgjax.data.examples import Tokens
from sgjax.families.complexity import checkpoint
from sgjax.families.complexity.responses import Request
from sgjax.families.complexity.settings import ComplexityOptions, ComplexitySettings
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint
from sgjax.models.language.chat import Chat
from sgjax.models.language.generation import nucleus

REASON = 'the reference implementation comes with pip install ".[torch]"'
torch = pytest.importorskip("torch", reason=REASON)
transformers = pytest.importorskip("transformers", reason=REASON)
tokenizers = pytest.importorskip("tokenizers", reason=REASON)


@pytest.fixture
def tiny():
    """A random, sharded and untied checkpoint in the folder "tiny", with Llama 3's positions."""
    torch.manual_seed(0)
    rope = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
    rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
    sizes = {"hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = transformers.LlamaConfig(vocab_size=29, rope_parameters=rope, **sizes)
    reference = transformers.LlamaForCausalLM(config).eval()
    reference.save_pretrained("tiny", max_shard_size="20KB")
    pieces = {p: n for n, p in enumerate(["?", "<s>", "</s>", *"abcdefghijklmnopqrstuvwxyz"])}
    model = tokenizers.models.BPE(pieces, [], unk_token="?")
    tokenizers.Tokenizer(model).save("tiny/tokenizer.json")
    Path("tiny/chat_template.jinja").write_text("{{ messages[-1].content }}")
    return reference


def test_the_real_checkpoint_gives_the_reference_prompt_and_logits():
    try:
        folder = hub.folder("hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    except sgjax.UsageError as error:
        pytest.skip(str(error))
    messages = Request("Which is the smallest of 4821, 77 and 903?", 1).messages
    ids = Chat(folder).prompt(messages).ids
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert ids == tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    with torch.no_grad():
        reference = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
        wanted = reference(torch.tensor([ids])).logits.numpy()
    assert llama_checkpoint.parameter_count(folder) == reference.num_parameters()
    params = {"params": llama_checkpoint.parameters(folder)}
    with jax.default_matmul_precision("highest"):
        apply = jax.jit(llama_checkpoint.network(folder).apply)
        logits = apply(params, Tokens.one_per_row(np.array([ids])))
    print("Largest difference:", np.abs(logits - wanted).max())
    np.testing.assert_allclose(logits, wanted, atol=1e-3)


def test_padded_batches_write_what_the_reference_writes_alone(tiny):
    settings = ComplexitySettings(model="tiny").resolved()
    chat = Chat(Path("tiny"))
    greedy = [Request(text, 12) for text in ("abc", "thequickbrownfox" * 3, "zz")]
    sampled = [Request("abc", 12, seed) for seed in range(3)]
    replies = dict(checkpoint.respond(settings, ComplexityOptions(concurrency=2), greedy + sampled))
    for request in greedy:
        ids = torch.tensor([chat.prompt(request.messages).ids])
        wanted = tiny.generate(ids, max_new_tokens=12, do_sample=False)[0, ids.shape[1] :]
        assert replies[request][:2] == chat.reply(wanted.tolist())
    assert len({replies[request].text for request in sampled}) == 3
    again = checkpoint.respond(settings, ComplexityOptions(concurrency=2), sampled[::-1])
    assert all(reply == replies[request] for request, reply in again)


def test_sampling_draws_from_the_references_distribution():
    logits, row, count = np.linspace(-2, 2, 12, dtype="f")[None], np.array([[10, 11, 7, 9]]), 20_000
    processors = [
        transformers.RepetitionPenaltyLogitsProcessor(1.5),
        transformers.TemperatureLogitsWarper(0.7),
        transformers.TopKLogitsWarper(6),
        transformers.TopPLogitsWarper(0.9),
    ]
    scores = transformers.LogitsProcessorList(processors)(*map(torch.tensor, (row[:, 1:3], logits)))
    choose = nucleus(
        jax.random.split(jax.random.key(0), count), jnp.ones(count, int), 0.7, 0.9, 6, 1.5
    )
    drawn = jax.jit(choose)(logits.repeat(count, 0), row.repeat(count, 0), 3)
    np.testing.assert_allclose(np.bincount(drawn) / count, scores.softmax(-1)[0], atol=0.012)


def test_another_network_is_refused(tiny):
    path = Path("tiny/config.json")
    config = json.loads(path.read_text())
    for name, value in {"model_type": "gemma", "hidden_act": "gelu"}.items():
        path.write_text(json.dumps({**config, name: value}))
        with pytest.raises(sgjax.UsageError, match=value):
            sgjax.plan("complexity", model="hf:tiny")
