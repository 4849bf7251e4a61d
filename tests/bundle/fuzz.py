"""Changes programs at random and repairs their checksums. Each must load or be refused.

    python -m bundle.fuzz [FIRST SEED] [COUNT]

A crash ends the process, and the file that caused it is left in the folder that is printed.
"""

import collections
import contextlib
import io
import random
import re
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

import ferrule
from bundle import models
from bundle.library import CError, CModel
from ferrule.tools.bundling import write_program
from runtime.state_cases import CASES
from samples import SAMPLES

TRAILER = struct.Struct("<6q")
EXTREMES = [-(2**63), -(2**31), -2, -1, 2**31 - 1, 2**31, 2**48, 2**62, 2**63 - 1]


def corpus(every_nth_sample):
    """Each program's tensors, and the words of its first description."""
    compiled = [model for _, model, _ in models.networks()] + [models.stateful(n)[0] for n in CASES]
    compiled += [ferrule.compile(x.graph(free=True)[0]) for x in SAMPLES[::every_nth_sample]]
    for model in compiled:
        with contextlib.suppress(ferrule.UnsupportedError):
            write_program(model, file := io.BytesIO())
            whole = file.getvalue()
            start, size, *_ = TRAILER.unpack_from(whole, len(whole) - TRAILER.size - 8)
            yield whole[:start], np.frombuffer(whole, np.int64, size // 8, start).tolist()


def change(words, draw):
    at, other = draw.randrange(len(words)), draw.randrange(len(words))
    span = draw.choice([1, 1, 2, 3, 8, 40])
    match draw.randrange(8):
        case 0:
            words[at] = draw.choice(EXTREMES)
        case 1:
            words[at] = draw.randrange(30)
        case 2:
            words[at] ^= 1 << draw.randrange(63)
        case 3:
            words[at : at + 2] = reversed(words[at : at + 2])
        case 4:
            words[at : at + span] = words[other : other + span]
        case 5:  # as a list grows or shrinks
            words[at : at + 1] = [min(words[at], 2**62) + 1, draw.choice([0, 1, words[other]])]
        case 6:
            words[at : at + 2] = [max(words[at], 0) - 1]
        case 7:  # a name for another as long, such as that of a kernel, an attribute or a type
            names = [i for i in range(1, len(words)) if 0 < words[i - 1] <= 8 and words[i] > 2**14]
            at, other = draw.choice(names), draw.choice(names)
            words[at - 1 : at + 1] = words[other - 1 : other + 1]


def sealed(tensors, words):
    description = np.array(words, np.int64).tobytes()
    ends = TRAILER.pack(*(len(tensors), len(description), zlib.crc32(description)) * 2)
    return tensors + description + ends + struct.pack("<q", zlib.crc32(ends))


def campaign(seeds, folder, every_nth_sample=1):
    """How often each outcome came."""
    programs, outcomes = list(corpus(every_nth_sample)), collections.Counter()
    with (path := folder / "changed.program").open("wb", buffering=0) as file:
        for seed in seeds:
            draw = random.Random(seed)
            tensors, words = draw.choice(programs[:12] if draw.random() < 0.2 else programs)
            words = list(words)
            for _ in range(draw.choice([1, 1, 2, 4])):
                change(words, draw)
            file.seek(0)
            file.truncate(file.write(sealed(tensors, words)))
            try:
                CModel(path, 1)
                outcomes["loaded"] += 1
            except CError as error:
                outcomes[re.sub(r"^.*?program: ", "", str(error))[:32]] += 1
    return outcomes


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:] + ["0", "200000"][len(sys.argv) - 1 :])
    with tempfile.TemporaryDirectory() as scratch:
        print(f"Working in {scratch}", flush=True)
        for outcome, times in campaign(range(first, first + count), Path(scratch)).most_common(25):
            print(f"{times:7,} {outcome!a}")
