"""This machine's peak float32 rate, which the benchmarks give their shares of."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path


def peak_gflops(threads: int) -> float:
    """Build peak.cpp for this very CPU, and run it."""
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "peak"), Path(__file__).with_suffix(".cpp")
        flags = ["-std=c++20", "-O3", "-ffp-contract=fast", "-pthread", native]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        return float(subprocess.check_output([program, str(threads)]))


if __name__ == "__main__":
    print(f"{peak_gflops(int(sys.argv[1]) if sys.argv[1:] else 1):.0f} GFLOP/s")
