"""Write the benchmark models as ONNX files with free dimensions, each with inputs to time it on.

    python benchmarks/export.py FOLDER [MODEL ...]

Each model gets FOLDER/MODEL/model.onnx and one CASE.npz for each input size. Those already there
are kept. The weights come from Hugging Face, but for the LSTM's and torchvision's. The int8
models are quantised by ONNX Runtime's own tools.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]


def features(name: str, *shape: int) -> Feeds:
    """One input of normal noise."""
    return {name: np.random.default_rng(1).standard_normal(shape, np.float32)}


def sentences(count: int, length: int, *, segments: bool = False) -> Feeds:
    """Random tokens. All but the first sentence end in padding."""
    generator = np.random.default_rng(1)
    lengths = np.append(length, generator.integers(length // 2, length, count - 1))
    feeds = {
        "input_ids": generator.integers(999, 30_000, (count, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
    }
    return feeds | {"token_type_ids": np.zeros((count, length), np.int64)} if segments else feeds


@dataclass(frozen=True)
class Published:
    """A model that its makers give as ONNX."""

    repository: str
    file: str
    cases: dict[str, Feeds]

    def write(self, path: Path) -> None:
        shutil.copyfile(hf_hub_download(self.repository, self.file), path)


@dataclass(frozen=True)
class Exported:
    """A transformers model, or one `part` of it, with the first axes of its inputs named `free`."""

    repository: str
    loader: str
    free: tuple[str, ...]
    cases: dict[str, Feeds]
    part: str = ""
    config: dict[str, object] = field(default_factory=dict)

    def load(self) -> Any:
        """The module, which returns its main output alone."""
        import torch  # noqa: PLC0415 (slow to import, and not needed once the files exist)
        import transformers  # noqa: PLC0415

        loader = getattr(transformers, self.loader)
        whole = loader.from_pretrained(self.repository, dtype=torch.float32, **self.config)
        model = whole.get_submodule(self.part).eval()
        model.register_forward_hook(lambda _module, _inputs, outputs: outputs[0])
        return model

    def write(self, path: Path) -> None:
        export(self.load(), path, next(iter(self.cases.values())), self.free)


@dataclass(frozen=True)
class Untrained:
    """One of torchvision's networks, with random weights."""

    name: str
    cases: dict[str, Feeds] = field(
        default_factory=lambda: {"batch1": features("x", 1, 3, 224, 224)}
    )

    def write(self, path: Path) -> None:
        from untrained import classifier  # noqa: PLC0415

        export(classifier(self.name), path, next(iter(self.cases.values())), ("batch",))


@dataclass(frozen=True)
class Recurrent:
    """A bidirectional LSTM over `[steps, batch, width]`, with random weights."""

    width: int
    cases: dict[str, Feeds]

    def write(self, path: Path) -> None:
        import onnx  # noqa: PLC0415

        width = self.width
        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["": 17]>
            lstm (float[steps, batch, {width}] x) => (float[steps, 2, batch, {width}] y) {{
                y = LSTM <hidden_size = {width}, direction = "bidirectional"> (x, w, r)
            }}""")
        weights = features("", 2, 2, 4 * width, width)[""] / width**0.5
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, "wr"))
        onnx.save(model, path)


@dataclass(frozen=True)
class Quantized:
    """Another model in 8 bits: in the `form` Dynamic, or calibrated, in QDQ or QOperator."""

    original: str
    form: str
    cases: dict[str, Feeds]

    def write(self, path: Path) -> None:
        original = write_model(path.parent.parent, self.original)
        quantize(original, path, self.form, self.cases.values())


class _Calibration:
    """Inputs, as ONNX Runtime's quantiser asks for them."""

    def __init__(self, samples: Iterable[Feeds]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Feeds | None:
        return next(self._samples, None)


def quantize(original: Path, path: Path, form: str, samples: Iterable[Feeds]) -> None:
    """Write a model with uint8 activations and int8 weights, ONNX Runtime's fastest pair on x86."""
    from onnxruntime import quantization  # noqa: PLC0415

    if form == "Dynamic":
        quantization.quantize_dynamic(original, path)
        return
    quantization.quantize_static(
        original,
        path,
        _Calibration(samples),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
    )


def export(net: Any, path: Path, feeds: Feeds, free: tuple[str, ...]) -> None:
    """Write a module, with the first axes of its inputs named `free`."""
    import torch  # noqa: PLC0415

    # An example of size 1 would pin the batch.
    example = {name: torch.from_numpy(np.concatenate([x, x])) for name, x in feeds.items()}
    shapes = {name: dict(enumerate(free)) for name in example}
    torch.onnx.export(
        net, (), path, kwargs=example, dynamic_shapes=shapes, external_data=False, verbose=False
    )


VISION = """
    resnet18 vgg11 densenet121 mobilenet_v2 mobilenet_v3_large efficientnet_b0 regnet_y_800mf
    shufflenet_v2_x1_0 convnext_tiny resnext50_32x4d squeezenet1_1
"""
CLASSIFIER = "AutoModelForImageClassification"
MODELS: dict[str, Published | Exported | Untrained | Recurrent | Quantized] = {
    **{name: Untrained(name) for name in VISION.split()},
    "lstm": Recurrent(256, {"100steps": features("x", 100, 1, 256)}),
    "piper": Published(
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        {
            "60phonemes": {
                "input": np.random.default_rng(1).integers(14, 60, (1, 60)),
                "input_lengths": np.array([60]),
                "scales": np.array([0, 1, 0], np.float32),  # no noise, so that results compare
            }
        },
    ),
    "resnet50": Exported(
        "microsoft/resnet-50",
        CLASSIFIER,
        ("batch",),
        {f"batch{n}": features("pixel_values", n, 3, 224, 224) for n in (1, 8)},
    ),
    "vit_base": Exported(
        "google/vit-base-patch16-224",
        CLASSIFIER,
        ("batch",),
        {"batch1": features("pixel_values", 1, 3, 224, 224)},
    ),
    "minilm": Published(
        "Xenova/all-MiniLM-L6-v2",
        "onnx/model.onnx",
        {
            f"{n}x{length}": sentences(n, length, segments=True)
            for n, length in [(1, 16), (1, 128), (16, 64)]
        },
    ),
    "bert_base": Exported(
        "google-bert/bert-base-uncased",
        "AutoModel",
        ("batch", "length"),
        {"1x128": sentences(1, 128)},
    ),
    "distilgpt2": Exported(
        "distilbert/distilgpt2",
        "AutoModelForCausalLM",
        ("batch", "length"),
        {"1x64": sentences(1, 64)},
        config={"use_cache": False},
    ),
    "whisper_tiny_encoder": Exported(
        "openai/whisper-tiny",
        "AutoModel",
        ("batch",),
        {"30s": features("input_features", 1, 80, 3000)},
        part="encoder",
    ),
    "minilm_int8": Quantized("minilm", "Dynamic", {"1x128": sentences(1, 128, segments=True)}),
    **{
        f"resnet50_int8_{form.lower()}": Quantized(
            "resnet50", form, {"batch1": features("pixel_values", 1, 3, 224, 224)}
        )
        for form in ("QDQ", "QOperator")
    },
}


def write_model(parent: Path, name: str) -> Path:
    """Write a model's folder in `parent`, unless it is there, and return the model's path."""
    folder = parent / name
    if not any(folder.glob("*.npz")):
        folder.mkdir(parents=True, exist_ok=True)
        MODELS[name].write(folder / "model.onnx")
        for case, feeds in MODELS[name].cases.items():
            np.savez(folder / f"{case}.npz", allow_pickle=False, **feeds)
    return folder / "model.onnx"


def main() -> None:
    """Write the models that the command line names, or all."""
    for name in sys.argv[2:] or MODELS:
        write_model(Path(sys.argv[1]), name)


if __name__ == "__main__":
    main()
