"""Checks the operator library in an ONNX Runtime that is too old for adderctl's Python package, as apps embed them.

    python tests/stored/bare_runtime.py libadderctl.so

It runs on Python 3.12, with only NumPy and ONNX Runtime installed.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

HERE = Path(__file__).parent
OPERATOR_SAMPLES = sorted(HERE.glob("operators/*.onnx"))


def assert_stored_answers(session, path):
    stored = np.load(path.with_suffix(".npz"))
    outputs = session.run(None, {spec.name: stored[spec.name] for spec in session.get_inputs()})
    for spec, actual in zip(session.get_outputs(), outputs, strict=True):
        assert len(np.unique(actual)) > 2, spec.name
        if spec.name.startswith("Q"):
            np.testing.assert_array_equal(actual, stored[spec.name], spec.name, strict=True)
        else:  # a float sum's last bits depend on the processor, and can tip a byte
            tolerance = 1 if actual.dtype == np.uint8 else 1e-5
            np.testing.assert_allclose(actual.astype(float), stored[spec.name], 0, tolerance, err_msg=spec.name)


def main(library):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library)
    for path in OPERATOR_SAMPLES:
        assert_stored_answers(onnxruntime.InferenceSession(str(path), options), path)
    for path in sorted(HERE.glob("*.onnx")):
        version, kind = path.stem.split(".")
        pixels = np.load(HERE / f"{version}.expected.npz")["images"]
        feed = {"input": pixels if kind == "pixels" else pixels.transpose(0, 3, 1, 2) / np.float32(64) - 2}
        kernels, bodies = (onnxruntime.InferenceSession(str(path), each).run(None, feed) for each in (options, None))
        np.testing.assert_allclose(kernels, bodies, 0, 1e-4 if kind == "float" else 0, err_msg=path.name)
    print(f"the stored models give their answers in ONNX Runtime {onnxruntime.__version__}")


if __name__ == "__main__":
    main(sys.argv[1])
