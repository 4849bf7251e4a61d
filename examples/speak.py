"""Speak a sentence with a Piper voice compiled by Ferrule, and write it to a WAV file.

    python examples/speak.py speech.wav [--text "Any English, if espeak-ng is installed."]

The voice (60 MB) comes from Hugging Face. It draws random numbers, so that no two readings are
alike, and the length of its output depends on them; `--seed` makes a reading repeat.
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import time
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import ferrule

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# "This voice runs on a small compiler."
PHONEMES = "ðɪs vˈɔɪs ɹˈʌnz ˌɔn ɐ smˈɔːl kəmpˈaɪlɚ."  # noqa: RUF001


def phonemes_of(text: str) -> str:
    """English text in the phonetic alphabet that the voice was trained on."""
    if shutil.which("espeak-ng") is None:
        sys.exit("--text needs espeak-ng, which is not installed.")
    command = ["espeak-ng", "-q", "--ipa", "-v", "en-us", "--stdin"]
    clauses = subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", check=True
    ).stdout
    return ", ".join(clause.strip() for clause in clauses.splitlines()) + "."


def main() -> None:
    """Write the speech."""
    parser = argparse.ArgumentParser(description="Speak a sentence with a Piper voice.")
    parser.add_argument("output", type=Path, help="the WAV file to write")
    parser.add_argument("--text", help="what to say; needs espeak-ng")
    parser.add_argument("--seed", type=int, help="makes the reading repeat")
    arguments = parser.parse_args()
    phonemes = phonemes_of(arguments.text) if arguments.text else PHONEMES

    config = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    model = ferrule.compile(hf_hub_download(REPOSITORY, VOICE), seed=arguments.seed)

    # The voice expects marks at the start and the end, and a blank between any two symbols.
    known = config["phoneme_id_map"]
    symbols = "_".join(["^", *(symbol for symbol in phonemes if symbol in known), "$"])
    ids = [number for symbol in symbols for number in known[symbol]]
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]

    start = time.perf_counter()
    samples = model(input=[ids], input_lengths=[len(ids)], scales=scales).ravel()
    seconds = time.perf_counter() - start

    rate = config["audio"]["sample_rate"]
    with wave.open(str(arguments.output), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    print(f"Wrote {len(samples) / rate:.1f} s of speech to {arguments.output} in {seconds:.2f} s.")


if __name__ == "__main__":
    main()
