"""The check on includes finds each kind of fault, and nothing else."""

import pytest

from builds.includes import violations

SOUND = {
    "platform/a.h": "#include <unistd.h>",
    "runtime/a.h": '#include <vector>\n#include "platform/a.h"',
    "cpu/micro/x86/a.h": "#include <immintrin.h>",
    "cpu/kernels/a.h": '#include "cpu/micro/x86/a.h"\n#include "runtime/a.h"',
    "python/a.cpp": '#include <pybind11/stl.h>\n#include "cpu/kernels/a.h"',
}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"cpu/b.h": ""}, "in none of the layers"),
        ({"runtime/b.h": '#include "cpu/kernels/a.h"'}, "not beneath runtime/"),
        ({"cuda/b.h": '#include "cpu/kernels/a.h"'}, "not beneath cuda/"),
        ({"runtime/b.h": '#include "../cpu/kernels/a.h"'}, "not a path from"),
        ({"runtime/b.h": "#  include <sys/mman.h>"}, "only for platform"),
        ({"platform/b.h": "#include <Python.h>"}, "only for python"),
        ({"cpu/gemm/b.h": "#include <arm_neon.h>"}, "only for platform and cpu/micro"),
        ({"cuda/b.h": '#include "cuda/c.h"', "cuda/c.h": '#include "cuda/b.h"'}, "each other"),
    ],
)
def test_a_fault_is_found(files, message, tmp_path):
    for name, text in (SOUND | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (found,) = violations(tmp_path)
    assert message in found
