"""This processor's kernels against the scalar reference. The CI stages run the same program for longer."""

import subprocess
import sys
from pathlib import Path

from adder_runtime.library import available_kernels

SOURCES = Path(__file__).parent
BUILD = SOURCES.parents[1] / "build" / "kernel-test"  # kept, so that only the first run compiles
CMAKE = (sys.executable, "-m", "cmake")
CASES = 540  # the extremes, and every mix of reduction, precision, residuals and branch


def test_every_kernel_set_and_algorithm_matches_the_reference(monkeypatch):
    monkeypatch.delenv("ADDERCTL_KERNEL", raising=False)
    subprocess.run([*CMAKE, "-S", SOURCES, "-B", BUILD, "-DADDERCTL_WERROR=ON"], check=True)
    subprocess.run([*CMAKE, "--build", BUILD, "--parallel", "2"], check=True)
    result = subprocess.run([BUILD / "kernel_test", str(CASES)], capture_output=True, text=True, check=False)
    assert result.stdout.strip() == f"0 failures in {CASES} cases on {' '.join(available_kernels())}", result.stderr
