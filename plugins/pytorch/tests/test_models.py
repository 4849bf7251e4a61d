"""Whole networks against eager PyTorch, at several sizes from one compile."""

import copy
import runpy
from collections.abc import Mapping
from pathlib import Path

import pytest
import torch
from torch import nn

import ferrule
from harness import noise

EXAMPLES = Path(__file__).parents[3] / "examples"

pretrained = pytest.mark.pretrained


def tensors(result):
    return list(result.values()) if isinstance(result, Mapping) else [result]


def check_network(network, cases, shapes, tolerance=1e-4, oracle=None):
    """Compile for the first of `cases`. The tolerance is a share of an output's largest element."""
    model = ferrule.compile(network.eval(), example=cases[0], shapes=shapes)
    assert not model._program.host_kernels
    for case in cases:
        with torch.no_grad():
            expected = tensors((oracle or network)(**case))
        for actual, wanted in zip(tensors(model(**case)), expected, strict=True):
            limit = tolerance * float(wanted.abs().max())
            torch.testing.assert_close(actual, wanted, rtol=0, atol=limit)
            if len(wanted) > 1:  # a network that ignores its input would prove nothing
                assert (wanted[0] - wanted[1]).abs().max() > 20 * limit


def calibrated(network, images):
    """Random weights, with biases, scales and statistics that let the input show in the output."""
    norms = [
        part for part in network.modules() if isinstance(part, nn.modules.batchnorm._BatchNorm)
    ]
    network.eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.1)
        elif parameter.ndim == 1 or name.endswith("layer_scale"):
            parameter.uniform_(0.5, 1.5)
    for norm in norms:
        norm.train().momentum = 1.0
    network(images)
    return network


def tokens(batch, length):
    return torch.randint(1000, 20000, (batch, length), generator=torch.manual_seed(length))


def text(batch, length):
    """Each row has one more token of padding than the one before."""
    mask = torch.arange(length) < length - torch.arange(batch).unsqueeze(1)
    return {"input_ids": tokens(batch, length), "attention_mask": mask.long()}


def load(repository):
    return pytest.importorskip("transformers").AutoModel.from_pretrained(repository)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20000, 8)
        self.lstm = nn.LSTM(8, 16, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(32, 5)

    def forward(self, words):
        return self.head(self.lstm(self.embedding(words))[0]).log_softmax(-1)


def test_lstm():
    torch.manual_seed(0)
    network = Tagger()
    cases = [{"words": tokens(*shape)} for shape in [(2, 5), (3, 17), (1, 1)]]
    check_network(network, cases, {"words": ("batch", "length")})


@pretrained
@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("resnet50", (64, 96), {}),
        ("mobilenet_v3_small", (64, 96), {}),
        ("efficientnet_b0", (64, 96), {}),
        ("convnext_tiny", (64, 96), {}),
        ("swin_t", (64, 96), {}),
        ("deeplabv3_mobilenet_v3_large", (64, 96), {"weights_backbone": None}),
        ("r2plus1d_18", (4, 32, 48), {}),
    ],
)
def test_torchvision(name, image, options):
    torch.manual_seed(0)
    network = pytest.importorskip("torchvision").models.get_model(name, **options)
    network = calibrated(network, noise(8, 3, *image))
    cases = [{"x": noise(batch, 3, *image)} for batch in (2, 1, 3)]
    check_network(network, cases, {"x": ("batch", 3, *image)}, tolerance=1e-3)


@pretrained
def test_bert():
    cases = [text(2, 9), text(3, 21), text(1, 1)]
    check_network(load("google-bert/bert-base-uncased"), cases, {"*": ("batch", "length")})


@pretrained
def test_vit():
    cases = [{"pixel_values": noise(batch, 3, 224, 224)} for batch in (2, 1)]
    shapes = {"pixel_values": ("batch", 3, 224, 224)}
    # Eager float32 is itself 1.3e-4 from float64 on these images.
    network = load("google/vit-base-patch16-224")
    exact = copy.deepcopy(network).double()

    def in_float64(pixel_values):
        return {name: x.float() for name, x in exact(pixel_values.double()).items()}

    check_network(network, cases, shapes, oracle=in_float64)


@pretrained
def test_t5():
    cases = [
        text(batch, length) | {"decoder_input_ids": tokens(batch, written), "use_cache": False}
        for batch, length, written in [(2, 9, 4), (3, 40, 11), (1, 5, 1)]
    ]
    shapes = dict.fromkeys(text(1, 1), ("batch", "length"))
    shapes["decoder_input_ids"] = ("batch", "written")
    check_network(load("google-t5/t5-small"), cases, shapes)


@pretrained
def test_whisper():
    cases = [
        {
            "input_features": noise(batch, 80, 3000) / 2,
            "decoder_input_ids": tokens(batch, written),
            "use_cache": False,
        }
        for batch, written in [(2, 4), (1, 7)]
    ]
    shapes = {"input_features": ("batch", 80, 3000), "decoder_input_ids": ("batch", "written")}
    check_network(load("openai/whisper-tiny"), cases, shapes, tolerance=1e-3)


@pretrained
def test_generated_text_equals_that_of_transformers():
    transformers = pytest.importorskip("transformers")
    example = runpy.run_path(str(EXAMPLES / "generate_text.py"))
    name = example["REPOSITORY"]
    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    decoder, chat = ferrule.Decoder(ferrule.compile(network, state="auto")), []
    for question in example["QUESTION"], example["FOLLOW_UP"]:
        chat.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        text = network.generate(**prompt, max_new_tokens=example["NEW_TOKENS"], do_sample=False)
        answer = example["reply"](decoder, tokenizer, chat)
        assert decoder.tokens == text[0].tolist()
        assert len(set(answer)) > 3
        chat.append({"role": "assistant", "content": tokenizer.decode(answer[:-1])})


@pretrained
def test_a_translation_equals_that_of_transformers():
    transformers = pytest.importorskip("transformers")
    example = runpy.run_path(str(EXAMPLES / "translate.py"))
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(example["REPOSITORY"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(example["REPOSITORY"])
    encoder, decoder = example["compile_t5"](network)
    assert [port.name for port in decoder.inputs] == ["token", "encoded"]
    for words in example["SENTENCE"], "Good morning.":
        source = tokenizer(example["TASK"] + words, return_tensors="pt").input_ids
        expected = network.generate(source, max_new_tokens=50, do_sample=False, num_beams=1)
        assert (
            example["translate"](encoder, decoder, source, network.config) == expected[0].tolist()
        )
