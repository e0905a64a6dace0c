"""Hugging Face models, with random weights."""

import collections
import copy

import pytest
import tokenizers
import torch
import transformers
from support import INT8, Counter, Point, assert_same, bend, install, quantized, watch_quantizers
from torch import nn
from transformers.pytorch_utils import Conv1D

import netfold

TOKENS = {"vocab_size": 32, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def ids(*shape):
    return torch.randint(3, 32, shape)


def make(name):
    """A model and its example."""
    if name == "gpt2":
        config = transformers.GPT2Config(**TOKENS, **SIZES)
        return transformers.GPT2LMHeadModel(config).eval(), {"input_ids": ids(2, 5)}
    if name == "llama":
        config = transformers.LlamaConfig(
            **TOKENS, **SIZES, intermediate_size=8, num_key_value_heads=1
        )
        return transformers.LlamaForCausalLM(config).eval(), {"input_ids": ids(2, 5)}
    if name == "bert":
        config = transformers.BertConfig(**TOKENS, **SIZES, intermediate_size=8)
        return transformers.BertForSequenceClassification(config).eval(), {"input_ids": ids(2, 5)}
    if name == "t5":
        config = transformers.T5Config(
            **TOKENS,
            d_model=16,
            num_layers=2,
            num_heads=2,
            d_kv=8,
            d_ff=8,
            decoder_start_token_id=1,
        )
        example = {"input_ids": ids(2, 5), "decoder_input_ids": ids(2, 3)}
        return transformers.T5ForConditionalGeneration(config).eval(), example
    config = transformers.WhisperConfig(
        **TOKENS,
        **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
        **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": 8 for side in ("encoder", "decoder")},
        d_model=16,
        num_mel_bins=4,
        max_source_positions=6,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
    )
    example = {"input_features": torch.randn(2, 4, 12), "decoder_input_ids": ids(2, 3)}
    return transformers.WhisperForConditionalGeneration(config).eval(), example


def layers_of(model):
    kinds = nn.Linear | nn.Conv1d | Conv1D
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, kinds)}


def layer_nodes(net):
    layers = layers_of(net.wrapped)
    ops = ("linear", "addmm", "conv1d")
    return [node for node in net.graph if node.module in layers and node.op in ops]


def generate(model, example, **options):
    given = {key: value for key, value in example.items() if key != "decoder_input_ids"}
    result = model.generate(
        **given,
        **options,
        max_new_tokens=4,
        min_new_tokens=4,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result["sequences"], result["logits"]


def assert_quantized(net, run):
    """Each quantizer fires once for each call of the module that it lies in."""
    counters, calls = watch_quantizers(net), collections.Counter()
    for name, module in net.wrapped.named_modules():
        module.register_forward_hook(lambda *_, name=name: calls.update([name]))
    run()
    layers = layer_nodes(net)
    assert len(layers) == len(layers_of(net.wrapped))
    for node in layers:
        ports = [c.calls for point, c in counters.items() if point.address == node.address]
        assert ports == [calls[node.module]] * 2, node.address
        assert calls[node.module] > 0
    for point, counter in counters.items():
        assert counter.calls == calls[net.graph[point.address].module], point


GENERATORS = ["gpt2", "llama", "t5", "whisper"]


@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize("name", GENERATORS)
def test_generate_runs_hooks_at_every_step(name, use_cache):
    model, example = make(name)
    by_hand, hand_hook, hook = copy.deepcopy(model), Counter(bend), Counter(bend)
    for layer in layers_of(by_hand).values():
        layer.register_forward_hook(lambda _, __, y: hand_hook(y))
    net = netfold.wrap(model, example)
    for node in layer_nodes(net):
        install(net, Point.operator_post(node.address), hook)
    assert_same(
        generate(net, example, use_cache=use_cache), generate(by_hand, example, use_cache=use_cache)
    )
    assert hook.calls == hand_hook.calls > 0


@pytest.mark.parametrize(
    "options", [{"use_cache": True}, {"use_cache": False}, {"num_beams": 2}], ids=str
)
@pytest.mark.parametrize("name", GENERATORS)
def test_generate_runs_quantized_at_every_step(name, options):
    model, example = make(name)
    net = quantized(model, example)
    assert_quantized(net, lambda: generate(net, example, **options))


@pytest.mark.parametrize("name", ["gpt2", "llama", "whisper"])
def test_the_two_products_of_attention_are_told_apart_beside_a_cache(name):
    model, example = make(name)
    model.set_attn_implementation("eager")
    net = quantized(model, example)
    assert any("/matmul_" in hook.point.address for hook in net.hooks)
    assert_quantized(net, lambda: generate(net, example, use_cache=True))


@pytest.mark.parametrize("name", ["gpt2", "llama", "t5"])
def test_generate_runs_quantized_on_a_padded_batch(name):
    model, example = make(name)
    net = quantized(model, example)
    mask = (torch.arange(7) >= torch.tensor([[0], [2], [3]])).long()
    assert_quantized(net, lambda: generate(net, {"input_ids": ids(3, 7), "attention_mask": mask}))


@pytest.mark.parametrize("name", [*GENERATORS, "bert"])
def test_padding_labels_and_other_lengths_keep_every_quantizer(name):
    model, example = make(name)
    net = quantized(model, example)

    def run():
        for training in (False, True):
            for length in (1, 7):
                given = dict(example)
                given.pop("decoder_input_ids", None)
                if name != "whisper":
                    mask = torch.arange(length) < torch.tensor([[7], [4]])
                    given.update(input_ids=ids(2, length), attention_mask=mask.long())
                labels = torch.tensor([0, 1]) if name == "bert" else ids(2, length)
                net.train(training)(**given, labels=labels).loss.backward()

    assert_quantized(net, run)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_gradient_checkpointing_changes_no_gradient(name, reentrant):
    model, example = make(name)
    example = {**example, "use_cache": False}
    net = quantized(model, example).train().double()
    counters = watch_quantizers(net)

    def gradients():
        torch.manual_seed(1)
        net.zero_grad()
        net(**example).logits.square().sum().backward()
        assert {counter.take() for counter in counters.values()} == {1}
        return {key: p.grad for key, p in net.named_parameters()}

    expected = gradients()
    net.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert model.is_gradient_checkpointing
    torch.testing.assert_close(gradients(), expected)


@pytest.fixture
def tokenizer():
    words = {word: index for index, word in enumerate(["[PAD]", "[UNK]", *"abcdefgh"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]")


def test_trainer_trains_and_predicts_compressed(tokenizer, tmp_path):
    model, _ = make("bert")
    batch = tokenizer(["a b c", "d e f"], return_tensors="pt")
    net = netfold.wrap(model, batch)
    netfold.compress(net, INT8, [batch])
    before = copy.deepcopy(net.state_dict())
    texts = ["a b", "c d e f", "g", "h a b"]
    data = [{**tokenizer(text), "label": i % 2, "unused": text} for i, text in enumerate(texts)]
    arguments = transformers.TrainingArguments(
        str(tmp_path),
        per_device_train_batch_size=2,
        num_train_epochs=1,
        learning_rate=0.01,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = transformers.Trainer(net, arguments, train_dataset=data, processing_class=tokenizer)
    assert_quantized(net, trainer.train)
    changed = [key for key, value in net.state_dict().items() if not value.equal(before[key])]
    assert "classifier.weight" in changed
    assert any(key.startswith("netfold.") for key in changed)
    predictions = torch.from_numpy(trainer.predict(data).predictions)
    padded = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        assert_same(predictions, net.eval()(**padded).logits)
        assert not predictions.equal(model(**padded).logits)
    trained = copy.deepcopy(net.state_dict())
    net.load_state_dict(before)
    trainer.train(resume_from_checkpoint=True)
    assert_same(net.state_dict(), trained)


@pytest.mark.parametrize(
    ("name", "task", "options"),
    [("bert", "text-classification", {}), ("gpt2", "text-generation", {"max_new_tokens": 3})],
)
def test_pipeline_predicts_compressed(tokenizer, name, task, options):
    net = quantized(make(name)[0], tokenizer(["a b c"], return_tensors="pt"))
    pipeline = transformers.pipeline(task, model=net, tokenizer=tokenizer, device="cpu")
    assert_quantized(net, lambda: pipeline(["a b", "c d e f"], **options))


def test_save_pretrained_refuses_to_drop_the_hooks(tmp_path):
    net = quantized(*make("bert"))
    for owner in (net, net.bert):
        with pytest.raises(netfold.Error, match="uncompressed"):
            owner.save_pretrained(tmp_path)
    assert list(tmp_path.iterdir()) == []
