"""Find the speech in a stream of sound, chunk by chunk, with Silero's voice detector.

    pip install --no-deps silero-vad
    python examples/detect_speech.py speech.wav
    arecord -f S16_LE -r 16000 -c 1 | python examples/detect_speech.py /dev/stdin

The model (2 MB) is read from Silero's package, which need not be importable, or from `--model`.
It remembers what it has heard. A session carries that from each chunk to the next, so one compiled
model can listen to any number of streams.
"""

from __future__ import annotations

import argparse
import sys
import wave
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ferrule

RATE = 16000
CHUNK, OVERLAP = 512, 64  # samples: the model takes each chunk after the end of the one before
STARTS_ABOVE, ENDS_BELOW = 0.5, 0.35
PAUSE = 0.2  # seconds; a shorter one does not end speech

Samples = NDArray[np.float32]


def installed_model() -> Path:
    """The file in Silero's package."""
    try:
        package = metadata.distribution("silero-vad")
    except metadata.PackageNotFoundError:
        sys.exit("This needs --model, or: pip install --no-deps silero-vad")
    return Path(str(package.locate_file("silero_vad/data/silero_vad.onnx")))


def chunks_of(sound: wave.Wave_read) -> Iterator[Samples]:
    """Whole chunks as they arrive, from -1 to 1."""
    while len(data := sound.readframes(CHUNK)) == 2 * CHUNK:
        yield (np.frombuffer(data, np.int16) / 2**15).astype(np.float32)


def probabilities(model: ferrule.Model, chunks: Iterable[Samples]) -> Iterator[float]:
    """For each chunk of one stream, that it is speech."""
    session, window = model.session(), np.zeros(OVERLAP + CHUNK, np.float32)
    for chunk in chunks:
        window = np.concatenate([window[-OVERLAP:], chunk])
        yield session(input=window[None], sr=RATE).item()


def stretches(stream: Iterable[float]) -> Iterator[tuple[float, float]]:
    """The start and end of each stretch of speech, in seconds, as soon as it is over."""
    start, end = None, 0.0
    for count, probability in enumerate(stream, 1):
        now = count * CHUNK / RATE
        if start is None and probability > STARTS_ABOVE:
            start = now - CHUNK / RATE
        if probability >= ENDS_BELOW:
            end = now
        elif start is not None and now - end >= PAUSE:
            yield start, end
            start = None
    if start is not None:
        yield start, end


def main() -> None:
    """Print when there is speech."""
    parser = argparse.ArgumentParser(description="Find the speech in a stream of sound.")
    parser.add_argument("sound", help="a WAV file or pipe: 16 kHz, 16 bits, one channel")
    parser.add_argument("--model", type=Path, help="a copy of silero_vad.onnx")
    arguments = parser.parse_args()

    model = ferrule.compile(
        arguments.model or installed_model(),
        state={"state": "stateN"},
        shapes={"input": (1, OVERLAP + CHUNK), "state": (2, 1, 128)},
        threads=1,
    )
    with wave.open(arguments.sound) as sound:
        if (sound.getframerate(), sound.getsampwidth(), sound.getnchannels()) != (RATE, 2, 1):
            sys.exit("The sound must be 16 kHz, 16 bits and one channel.")
        for start, end in stretches(probabilities(model, chunks_of(sound))):
            print(f"Speech from {start:.2f} s to {end:.2f} s", flush=True)


if __name__ == "__main__":
    main()
