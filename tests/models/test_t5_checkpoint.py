import json
from pathlib import Path

import jax
import numpy as np
import pytest

import sgjax
from sgjax.config import grid
from sgjax.data.examples import Tokens
from sgjax.families.entropy import FAMILY
from sgjax.families.entropy.task import EntropyTask
from sgjax.models import hub, t5_checkpoint
from sgjax.models.style import T5Style
from sgjax.models.transformer import Transformer

REASON = 'the reference implementation comes with pip install ".[torch]"'
torch = pytest.importorskip("torch", reason=REASON)
transformers = pytest.importorskip("transformers", reason=REASON)
tokenizers = pytest.importorskip("tokenizers", reason=REASON)


@pytest.fixture
def tiny():
    """A random checkpoint in the folder "tiny", whose word pieces are letters."""
    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=29, **sizes)
    reference = transformers.T5ForConditionalGeneration(config)
    reference.save_pretrained("tiny")
    pieces = {p: n for n, p in enumerate(["<pad>", "</s>", "<unk>", *"abcdefghijklmnopqrstuvwxyz"])}
    model = tokenizers.models.BPE(pieces, [], unk_token="<unk>")
    tokenizers.Tokenizer(model).save("tiny/tokenizer.json")
    return reference


@pytest.mark.slow
def test_the_real_checkpoint_gives_the_reference_logits():
    try:
        folder = hub.folder("hf:google-t5/t5-small")
    except sgjax.UsageError as error:
        pytest.skip(str(error))
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = "translate English to German: The house is wonderful. " * 4  # Past the exact buckets.
    source = np.array([tokenizer.encode(text).ids])
    target = np.array([[0, *tokenizer.encode("Das Haus ist wunderbar. " * 5).ids]])
    with torch.no_grad():
        reference = transformers.T5ForConditionalGeneration.from_pretrained(folder).eval()
        wanted = reference(torch.tensor(source), decoder_input_ids=torch.tensor(target)).logits
    model = Transformer(32_128, **t5_checkpoint.sizes(folder), longest=0, style=T5Style())
    sides = (Tokens(ids, np.arange(ids.size)[None], np.ones_like(ids)) for ids in (source, target))
    with jax.default_matmul_precision("highest"):
        logits = jax.jit(model.apply)({"params": t5_checkpoint.parameters(folder)}, *sides)
    print("Largest difference:", np.abs(logits - wanted.numpy()).max())
    np.testing.assert_allclose(logits, wanted.numpy(), atol=1e-3)


def test_a_run_starts_from_the_checkpoint_and_its_twin_from_scratch(tiny):
    flags = {"model": "hf:tiny", "pretrained": "true,false", "seeds": 0, "entropy": 0}
    settings = [run.settings for run in grid.expand(FAMILY, "smoke", flags)]
    tasks = [EntropyTask(own, EntropyTask.load_shared(own)) for own in settings]
    loaded, scratch = (jax.jit(task.init)(jax.random.key(0)) for task in tasks)
    assert jax.tree.map(np.shape, loaded) == jax.tree.map(np.shape, scratch)
    pieces, (run,) = tiny.shared.weight.detach().numpy(), tasks[0].vocabulary.encode(["run"])
    wanted = pieces[[3 + ord(letter) - ord("a") for letter in "run"]].mean(0)
    assert np.allclose(loaded["embedding"]["table"][run], wanted)
    assert not np.allclose(scratch["embedding"]["table"][run], wanted)


def test_other_weights_are_other_runs_and_another_network_is_refused(tiny):
    before = set(sgjax.plan("entropy", model="hf:tiny").run_id)
    tiny.shared.weight.data += 1
    tiny.save_pretrained("tiny")
    assert not before & set(sgjax.plan("entropy", model="hf:tiny").run_id)
    config = Path("tiny/config.json")
    config.write_text(
        json.dumps({**json.loads(config.read_text()), "feed_forward_proj": "gated-gelu"})
    )
    with pytest.raises(sgjax.UsageError, match="feed_forward_proj=gated-gelu"):
        sgjax.plan("entropy", model="hf:tiny")
    config.unlink()
    with pytest.raises(sgjax.UsageError, match=r"has no config\.json"):
        sgjax.plan("entropy", model="hf:tiny")


def test_a_t5_with_untied_embeddings_is_refused(tiny):
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    transformers.T5Config(tie_word_embeddings=False, **sizes).save_pretrained("tiny")
    with pytest.raises(
        sgjax.UsageError, match=r"(scale_decoder_outputs|tie_word_embeddings)=False"
    ):
        t5_checkpoint.sizes(Path("tiny"))
