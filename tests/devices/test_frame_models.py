"""Files that take frames of any size: with our operator, with its body of standard ones, quantized, and timed."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import pytest
import torch
from devices.fakes import ppm
from torch import nn

import adder_export
from adder_export import bodies
from adder_export.operators import DOMAIN, FIT_FRAME
from adder_runtime import Classifier, InputError, Preprocess, Session, library_path
from adder_runtime.frames import fit_frame

PREPROCESS = Preprocess((0.5, 0.4, 0.3), (0.2, 0.3, 0.4), (12, 16), 0.875)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 5 * 7, 4))
    paths = {name: tmp_path_factory.mktemp("frames") / f"{name}.onnx" for name in ("bgr", "int8")}
    example, settings = torch.zeros(1, 3, 12, 16), {"preprocess": PREPROCESS, "class_names": list("abcd")}
    adder_export.export(network, example, paths["bgr"], **settings, input_format="uint8-nhwc", bgr=True)
    adder_export.quantize(paths["bgr"], [frames(30, 40, count=64)], paths["int8"])
    return network, paths


def frames(height, width, channels=3, count=2):
    return np.random.default_rng(height).integers(0, 256, (count, height, width, channels), np.uint8)


def one_node(preprocess, crop, bgr, with_library, shape="N, H, W, C"):
    height, width = preprocess.size
    settings = f"height={height}, width={width}, channels={preprocess.channels}, crop={crop}, bgr={int(bgr)}"
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 18, "{DOMAIN}": 1]>
        g (uint8[{shape}] x) => (uint8[N, ?, ?, ?] y) {{ y = {DOMAIN}.{FIT_FRAME}<{settings}>(x) }}""")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if with_library:
        options.register_custom_ops_library(library_path())
    else:
        model.functions.append(onnx_ir.to_proto(bodies.body(FIT_FRAME)))
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("with_library", [True, False], ids=["kernel", "body"])
@pytest.mark.parametrize(("channels", "crop", "bgr"), [(3, [7, 8], False), (3, [1, 1], True), (1, [19, 20], True)])
def test_the_kernel_and_the_body_give_the_same_bytes(channels, crop, bgr, with_library):
    preprocess = Preprocess((0,) * channels, (1,) * channels, (9, 14), crop[0] / crop[1])
    session = one_node(preprocess, crop, bgr, with_library)
    for shape in [(1, 1, 3), (48, 64, 3), (61, 17, 4), (5, 33, 1), (9, 15, 3), (9, 14, 3), (9, 14, 4)]:
        batch, fit = frames(*shape), replace(preprocess, crop_fraction=1) if shape[:2] == (9, 14) else preprocess
        np.testing.assert_array_equal(session.run(None, {"x": batch})[0], [fit_frame(x, fit, bgr) for x in batch])
    with pytest.raises(Exception, match=r"channels|out of data bounds"):
        session.run(None, {"x": frames(8, 8, 2)})


def test_the_body_takes_a_fixed_shape_as_tools_for_phones_write_it():
    batch = frames(48, 64, count=1)
    (fitted,) = one_node(PREPROCESS, [7, 8], False, False, "1, 48, 64, 3").run(None, {"x": batch})
    np.testing.assert_array_equal(fitted[0], fit_frame(batch[0], PREPROCESS))


def test_frames_and_fitted_pixels_give_the_networks_answer(files):
    network, paths = files
    session, rgb = Session(paths["bgr"]), frames(48, 50)
    fitted = np.stack([fit_frame(frame, PREPROCESS) for frame in rgb])
    scores = session.run(rgb[..., ::-1].copy())
    np.testing.assert_array_equal(scores, session.run(session.info.to_input(fitted)))
    np.testing.assert_allclose(scores, network(torch.from_numpy(PREPROCESS.normalize(fitted))).detach(), atol=1e-4)
    np.testing.assert_allclose(Session(paths["int8"]).run(rgb[..., ::-1].copy()), scores, atol=0.03)
    with pytest.raises(InputError, match="1, 3 or 4 channels"):
        session.run(rgb.transpose(0, 3, 1, 2).copy())


@pytest.mark.parametrize("size", [(40, 30), (12, 16)])
def test_the_classifier_and_the_runner_crop_every_frame_and_mind_the_order(files, run_runner, size):
    network, paths = files
    frame = frames(*size)[0]
    expected = network(torch.from_numpy(PREPROCESS.normalize(fit_frame(frame, PREPROCESS)[None]))).softmax(1).max(1)
    label, confidence = run_runner(ppm(frame), "-", "--top", "1", model=paths["bgr"]).stdout.decode().split()
    seen = Classifier(paths["bgr"])(frame)
    assert label == seen.label == "abcd"[expected.indices]
    assert [float(confidence), seen.confidence] == pytest.approx([expected.values.item()] * 2, abs=1e-4)


def test_bench_times_the_frame_and_the_twin(files, adderctl):
    result = adderctl("bench", files[1]["int8"], "--size", "480x640", "--seconds", 0.01, "--json").json
    assert result["settings"][0]["twin"] and result["settings"][0]["frame_to_label"]
