"""The examples and the pretrained models behind them. `nox -s models` runs the marked tests."""

import os
import re
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from harness import run_ort

EXAMPLES = Path(__file__).parents[3] / "examples"


def run_example(name, *arguments, **environment):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def test_ranking_falls_back_to_a_model_of_its_own(tmp_path):
    printed = run_example(
        "rank_sentences.py",
        "red apples",
        "blue sky",
        "a red apple",
        HF_HUB_OFFLINE="1",
        HF_HUB_CACHE=str(tmp_path),
    )
    assert "Using a small stand-in" in printed
    assert printed.index("a red apple") < printed.index("blue sky")


@pytest.mark.pretrained
def test_ranking_goes_by_meaning():
    printed = run_example(
        "rank_sentences.py", "Where can I eat?", "The train is late.", "A restaurant is nearby."
    )
    assert "stand-in" not in printed
    assert printed.index("restaurant") < printed.index("train")


@pytest.mark.pretrained
def test_the_voice_speaks_with_its_noise_on(tmp_path):
    def speech(seed):
        run_example("speak.py", tmp_path / "speech.wav", "--seed", str(seed))
        with wave.open(str(tmp_path / "speech.wav")) as file:
            assert 1.5 < file.getnframes() / file.getframerate() < 4
            return np.frombuffer(file.readframes(-1), np.int16).tolist()

    first = speech(1)
    assert np.std(first) > 500
    assert first == speech(1) != speech(2)


@pytest.mark.pretrained
def test_speech_is_detected_between_pauses(tmp_path):
    run_example("speak.py", tmp_path / "speech.wav", "--seed", "1")
    with wave.open(str(tmp_path / "speech.wav")) as file:
        spoken, rate = np.frombuffer(file.readframes(-1), np.int16), file.getframerate()
    speech = np.interp(np.arange(0, len(spoken), rate / 16000), np.arange(len(spoken)), spoken)
    pause, length = np.random.default_rng(0).normal(0, 100, 16000), len(speech) / 16000
    with wave.open(str(tmp_path / "stream.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.concatenate([pause, speech, pause, speech]).astype(np.int16).tobytes())
    printed = run_example("detect_speech.py", tmp_path / "stream.wav")
    times = list(map(float, re.findall(r"([\d.]+) s", printed)))
    assert times == pytest.approx([1, 1 + length, 2 + length, 2 + 2 * length], abs=0.3)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(999, 9999, (batch, length))
    return {
        "input_ids": ids,
        "attention_mask": np.tri(batch, length, 3, np.int64),
        "token_type_ids": ids % 2,
    }


def phonemes(length):
    ids = np.random.default_rng(length).integers(14, 60, (1, length))
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.float32([0, 1.1, 0])}


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("repository", "file", "cases", "max_error"),
    [
        (
            "Xenova/all-MiniLM-L6-v2",
            "onnx/model.onnx",
            [tokens(1, 1), tokens(3, 37), tokens(1, 512)],
            1e-4,
        ),
        (
            "rhasspy/piper-voices",
            "en/en_US/john/medium/en_US-john-medium.onnx",
            [phonemes(3), phonemes(41)],
            1e-3,
        ),
    ],
    ids=["minilm", "piper"],
)
def test_one_compile_matches_onnx_runtime_at_every_size(repository, file, cases, max_error):
    from huggingface_hub import hf_hub_download  # noqa: PLC0415 (only this session has it)

    path = hf_hub_download(repository, file)
    model = ferrule.compile(path)
    for feeds in cases:
        (expected,), actual = run_ort(onnx.load(path), feeds), model(**feeds)
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) < max_error * np.linalg.norm(expected)
