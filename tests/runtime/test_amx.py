"""AMX needs the system's consent, which it may refuse. Each test has a process of its own."""

import subprocess
import sys

import pytest

from ferrule import _native

pytestmark = [
    pytest.mark.skipif("amx" not in _native.instruction_sets(), reason="there is no AMX"),
    pytest.mark.unsanitized,
]

PRELUDE = """
import ctypes, os, numpy as np, ferrule
from ferrule import ops
from ferrule.ir import Builder, TensorType
from ferrule.targets.cpu import machine

a, b = (np.random.default_rng(0).integers(-128, 128, (300, 300), "int8") for _ in "ab")

def make():
    with Builder() as builder:
        x = builder.input("x", TensorType(a.dtype, a.shape))
        builder.output("y", ops.integer_matmul(x, ops.constant(b)))
    return ferrule.compile(builder.graph, threads=2)

def works(model):
    return np.array_equal(model(a), a.astype("int32") @ b.astype("int32"))
"""


def run(script, monkeypatch):
    monkeypatch.delenv("FERRULE_ISA", raising=False)
    subprocess.run([sys.executable, "-c", PRELUDE + script], check=True, timeout=120)


def test_a_small_signal_stack_leaves_the_next_best_set(monkeypatch):
    script = """
stack = ctypes.create_string_buffer(6000)
description = (ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack))
assert ctypes.CDLL(None).sigaltstack(description, None) == 0
assert works(make())
assert machine.loader().microkernel("uint8") == "int8_avx512_vnni"
"""
    run(script, monkeypatch)


def test_a_forked_child_keeps_the_consent(monkeypatch):
    script = """
model = make()
assert works(model) and machine.loader().microkernel("uint8") == "int8_amx"
if (child := os.fork()) == 0:
    os._exit(0 if works(model) else 1)
assert os.waitpid(child, 0)[1] == 0
"""
    run(script, monkeypatch)
