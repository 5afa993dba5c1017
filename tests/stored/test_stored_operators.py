"""Every operator has a stored node and its answers, which the kernels and today's bodies must both give."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from adder_export import bodies, storage
from adder_export.operators import OPERATORS
from adder_runtime import Session

SAMPLES = sorted(Path(__file__).with_name("operators").glob("*.onnx"))


def test_no_operator_lacks_a_sample():
    assert {node.op_type for path in SAMPLES for node in onnx.load(path).graph.node} == {*OPERATORS, *bodies.PLAIN}


@pytest.mark.parametrize("runner", ["kernels", "bodies, after loading and storing"])
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_each_operator_gives_its_stored_answers(path, runner):
    if runner == "kernels":
        session = Session(path).inference_session
    else:
        session = onnxruntime.InferenceSession(storage.serialize(storage.load(path)[0]))
    stored = np.load(path.with_suffix(".npz"))
    outputs = session.run(None, {spec.name: stored[spec.name] for spec in session.get_inputs()})
    for spec, actual in zip(session.get_outputs(), outputs, strict=True):
        assert len(np.unique(actual)) > 2, spec.name
        if spec.name.startswith("Q"):
            np.testing.assert_array_equal(actual, stored[spec.name], spec.name, strict=True)
        else:  # a float sum's last bits depend on the processor, and can tip a byte
            tolerance = 1 if actual.dtype == np.uint8 else 1e-5
            np.testing.assert_allclose(actual.astype(float), stored[spec.name], 0, tolerance, err_msg=spec.name)
