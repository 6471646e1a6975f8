import datetime
import json
import re
import unittest.mock
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath

import sgjax
from sgjax.data.examples import Tokens
from sgjax.families.complexity import checkpoint
from sgjax.families.complexity.responses import Request, Responses
from sgjax.families.complexity.settings import ComplexityOptions, ComplexitySettings
from sgjax.families.masking.sentences import text
from sgjax.families.masking.society import Society
from sgjax.models import hub
from sgjax.models.language import llama_checkpoint
from sgjax.models.language.chat import Chat
from sgjax.models.language.serving import nucleus

REASON = 'the reference implementation comes with pip install ".[torch]"'
torch = pytest.importorskip("torch", reason=REASON)
transformers = pytest.importorskip("transformers", reason=REASON)
huggingface_hub = pytest.importorskip("huggingface_hub", reason=REASON)
tokenizers = pytest.importorskip("tokenizers", reason=REASON)


@pytest.fixture
def tiny(request):
    """A random, sharded and untied checkpoint in the folder "tiny": Llama 3, or else Qwen2."""
    torch.manual_seed(0)
    rope = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
    rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
    sizes = {"hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = transformers.LlamaConfig(vocab_size=29, rope_parameters=rope, **sizes)
    if getattr(request, "param", "llama") == "qwen2":
        config = transformers.Qwen2Config(vocab_size=29, eos_token_id=2, **sizes)
    reference = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, weight in reference.named_parameters():
        if name.endswith("bias"):  # They start at zero.
            torch.nn.init.normal_(weight)
    reference.save_pretrained("tiny", max_shard_size="20KB")
    pieces = {p: n for n, p in enumerate(["?", "<s>", "</s>", *"abcdefghijklmnopqrstuvwxyz"])}
    model = tokenizers.models.BPE(pieces, [], unk_token="?")
    tokenizers.Tokenizer(model).save("tiny/tokenizer.json")
    Path("tiny/chat_template.jinja").write_text("{{ messages[-1].content }}")
    return reference


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("tiny", ["llama", "qwen2"], indirect=True)
def test_refilled_batches_write_what_the_reference_writes_alone(tiny):
    """Prompts share prefixes, one outgrows a piece and the cache, and replies end at any time."""
    settings, chat = ComplexitySettings(model="tiny").resolved(), Chat(Path("tiny"))
    assert llama_checkpoint.parameter_count(Path("tiny")) == tiny.num_parameters()
    texts = ("abc", "abcd", "abz", "ab", "thequickbrownfox" * 9, "zz", "z" * 55)
    greedy = [Request(said, 1 + 5 * place % 14) for place, said in enumerate(texts)]
    sampled = [Request("abc", 12, seed) for seed in range(3)]
    replies = dict(checkpoint.respond(settings, ComplexityOptions(concurrency=2), greedy + sampled))
    for request in greedy:
        ids = torch.tensor([chat.prompt(request.messages).ids])
        wanted = tiny.generate(ids, max_new_tokens=request.new_tokens, do_sample=False)
        assert replies[request][:2] == chat.reply(wanted[0, ids.shape[1] :].tolist())
    assert len({replies[request].text for request in sampled}) > 1
    again = checkpoint.respond(settings, ComplexityOptions(concurrency=2), sampled[::-1])
    assert all(reply == replies[request] for request, reply in again)


@pytest.mark.parametrize(
    "template",
    [
        "{% if tools is not none %}tools{% endif %}{{ messages[-1].content }}",
        "{% if documents is not none %}documents{% endif %}{{ tools is defined }}",
        "{% for m in messages %}\n {% generation %}\n{{m.role}} {% endgeneration %}\n{% endfor %}",
        "{% set x = 1 %}{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}",
        "{{ strftime_now('%d %b %Y') }}",
    ],
)
def test_a_template_renders_as_in_transformers(tiny, monkeypatch, template):
    clock = unittest.mock.Mock(now=lambda: datetime.datetime(2024, 7, 26))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
    Path("tiny/chat_template.jinja").write_text(template)
    reference = transformers.PreTrainedTokenizerFast(tokenizer_file="tiny/tokenizer.json")
    messages = Request("abc", 1).messages
    assert Chat(Path("tiny")).prompt(messages).text == reference.apply_chat_template(
        messages, chat_template=template, add_generation_prompt=True, tokenize=False
    )


def test_a_stored_reply_to_another_prompt_is_asked_again(tiny):
    settings, request = ComplexitySettings(model="tiny").resolved(), Request("ab", 1, None, "c")
    responses = Responses(epath.Path("out"), settings)
    ((_, reply),) = checkpoint.respond(settings, ComplexityOptions(), [request])
    responses.store(request, reply)
    assert not responses.missing([request])
    responses.store(request, reply._replace(sent={"prompt": "toolsabc"}))
    assert responses.missing([request]) == [request]


def test_a_started_reply_goes_on_from_its_start_until_a_letter(tiny):
    settings = ComplexitySettings(model="tiny").resolved()
    ((_, reply),) = checkpoint.respond(settings, ComplexityOptions(), [Request("ab", 9, None, "c")])
    assert (
        reply.sent["prompt"] == "abc"
        and re.fullmatch(r"c[? ]*[a-z]?", reply.text)
        and not reply.truncated
    )


@pytest.mark.parametrize("tiny", ["qwen2"], indirect=True)
def test_a_society_adapts_a_qwen2_bases_matrices_and_keeps_its_biases(tiny):
    base = llama_checkpoint.parameters(Path("tiny"))
    society = Society(llama_checkpoint.network(Path("tiny")), base, text("tiny", 0), "", 1, 1)
    moved = jax.tree.map(jnp.ones_like, society.initial(jax.random.key(0), 2, False))
    before, after = (
        p["stack"]["layer_0"]["attention"]["key"] for p in (base, society.adapted(moved))
    )
    assert (before["bias"] == after["bias"]).all() and (before["kernel"] != after["kernel"]).all()


def test_sampling_draws_from_the_references_distribution():
    logits, count = np.linspace(-2, 2, 12, dtype="f")[None], 20_000
    processors = [
        transformers.TemperatureLogitsWarper(0.7),
        transformers.TopKLogitsWarper(6),
        transformers.TopPLogitsWarper(0.9),
    ]
    scores = transformers.LogitsProcessorList(processors)(None, torch.tensor(logits))
    choose = jax.vmap(lambda key: nucleus(key, logits[0], 0.7, 0.9, 6))
    drawn = jax.jit(choose)(jax.random.split(jax.random.key(0), count))
    np.testing.assert_allclose(np.bincount(drawn) / count, scores.softmax(-1)[0], atol=0.012)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma"}, "gemma"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "sliding_window"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantised"),
        (None, "gated.*log in"),
    ],
)
def test_a_checkpoint_is_refused_before_its_weights_download(tiny, monkeypatch, changes, cause):
    path, asked = Path("tiny/config.json"), []

    def download(name, allow_patterns):
        asked.extend(allow_patterns)
        if changes is None:
            raise huggingface_hub.errors.GatedRepoError("401", response=unittest.mock.Mock())
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        return path.parent.resolve()

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(hub, "_download", hub._download.__wrapped__)
    with pytest.raises(sgjax.UsageError, match=cause):
        sgjax.plan("complexity", model="hf:someone/model")
    assert asked == ["config.json"]


def test_weights_of_eight_bits_are_refused_though_the_config_is_silent(tiny):
    weights = {name: (9 * w).to(torch.int8) for name, w in tiny.state_dict().items()}
    tiny.save_pretrained("eight", state_dict=weights)
    with pytest.raises(sgjax.UsageError, match="quantised, to int8"):
        llama_checkpoint.parameters(Path("eight"))
