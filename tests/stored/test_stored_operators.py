"""Every operator has a stored node and its answers, which the kernels and today's bodies must both give."""

import onnx
import onnxruntime
import pytest
from stored.bare_runtime import OPERATOR_SAMPLES, assert_stored_answers

from adder_export import bodies, storage
from adder_export.operators import OPERATORS
from adder_runtime import Session


def test_no_operator_lacks_a_sample():
    assert {node.op_type for path in OPERATOR_SAMPLES for node in onnx.load(path).graph.node} == {
        *OPERATORS,
        *bodies.PLAIN,
    }


@pytest.mark.parametrize("runner", ["kernels", "bodies, after loading and storing"])
@pytest.mark.parametrize("path", OPERATOR_SAMPLES, ids=lambda path: path.stem)
def test_each_operator_gives_its_stored_answers(path, runner):
    if runner == "kernels":
        session = Session(path).inference_session
    else:
        session = onnxruntime.InferenceSession(storage.serialize(storage.load(path)[0]))
    assert_stored_answers(session, path)
