"""The memory that a model takes on Linux, beyond a session with a model of one node.

python benchmarks/memory.py runs/benchmarks/resnet50.2-bit.onnx
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

from adder_runtime import Session

EMPTY = '<ir_version: 8, opset_import: ["": 18]> empty (float[1] x) => (float[1] y) { y = Identity(x) }'


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main(path: Path) -> None:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(onnx.parser.parse_model(EMPTY), file.name)
        empty = Session(file.name, threads=1)
    empty.run_all(np.zeros(1, np.float32))
    start = resident_megabytes()
    session = Session(path, threads=1)
    loaded = resident_megabytes() - start
    session.run_all(np.zeros((1, *session.inference_session.get_inputs()[0].shape[1:]), np.float32))
    after_a_run = resident_megabytes() - start
    print(f"file {path.stat().st_size / 1e6:.1f} MB, loaded {loaded:.1f} MB, after a run {after_a_run:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
