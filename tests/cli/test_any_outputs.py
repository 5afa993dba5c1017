"""validate on raw tensors, masks and measurements, against figures worked out here."""

import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from toys import COLOURS, PREPROCESS

from adder_runtime import ModelInfo, Preprocess

SIGNALS = np.random.default_rng(0).standard_normal((300, 3, 50)).astype(np.float32)


def write(path, graph, info=None):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> model {graph}')
    onnx.helper.set_model_props(model, info.to_props() if info else {})
    onnx.save(model, path)


def write_scaler(path, gain, shape="N, 3, 50", info=None):
    write(path, f"(float[{shape}] x) => (float[{shape}] y) <float gain = {{{gain}}}> {{ y = Mul (x, gain) }}", info)


@pytest.fixture
def validate(adderctl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda arguments: adderctl("validate", *arguments.split(), "--json")


@pytest.mark.parametrize(("gain", "status"), [(1.02, 0), (1.3, 1)])
def test_output_error_needs_no_labels(validate, gain, status):
    write_scaler("exact.onnx", 1.0, "1, 3, 50")
    write_scaler("model.onnx", gain)
    np.savez_compressed("data.npz", x_train=SIGNALS[:5], x_test=SIGNALS.astype(np.float16))
    done = validate("model.onnx --data data.npz --reference exact.onnx --report page.html")
    assert (done.status, done.json["samples"], done.json["top1"]) == (status, 300, None)
    assert done.json["output_error"] == pytest.approx(100 * (gain - 1), rel=1e-4)
    assert "% off" in Path("page.html").read_text()
    assert validate(f"model.onnx --data data.npz --reference exact.onnx --max-error {1 + 40 * status}").status != status


@pytest.mark.parametrize(
    "names", ["audio_test level_test", "x1_test x2_test", "test_audio test_level", "x_test x_test_level", "audio level"]
)
def test_several_inputs_and_outputs(validate, names):
    graph = "(float[N, 3, 50] audio, int64[N] level) => (float[N, 3, 50] y, float[N] z) <float k = {{{}}}> {{"
    graph += " y = Identity (audio) f = Cast <to = 1> (level) z = Mul (f, k) }}"
    write("exact.onnx", graph.format(1.0))
    write("model.onnx", graph.format(1.5))
    np.savez("data.npz", **dict(reversed(list(zip(names.split(), (SIGNALS, np.arange(300.0)), strict=True)))))
    done = validate("model.onnx --data data.npz --reference exact.onnx")
    assert (done.status, done.json["output_errors"]) == (1, {"y": 0, "z": pytest.approx(50)})


@pytest.mark.parametrize("labels", [lambda y: y, lambda y: np.eye(3)[y], lambda y: np.array(["a", "b", "c"])[y]])
def test_top1_of_signed_tensors(validate, labels):
    write(
        "model.onnx", "(float[N, 1, 3, 50] x) => (float[N, 3] y) { y = ReduceMean <axes = [1, 3], keepdims = 0> (x) }"
    )
    right = SIGNALS.mean(2).argmax(1)
    np.savez("data.npz", x=SIGNALS, y=labels(np.where(np.arange(300) < 30, (right + 1) % 3, right)))
    assert validate("model.onnx --data data.npz --report page.html").json["top1"] == 90


def test_one_score_stands_for_two_classes(validate):
    write("model.onnx", "(float[N, 3, 50] x) => (float[N] y) { y = ReduceMean <axes = [1, 2], keepdims = 0> (x) }")
    np.savez("data.npz", x=SIGNALS, y=(SIGNALS.mean((1, 2)) > 0) ^ (np.arange(300) < 60))
    assert validate("model.onnx --data data.npz").json["top1"] == 80


def test_a_model_that_gives_the_class_itself(validate):
    graph = "m = ReduceMean <axes = [2], keepdims = 0> (x) y = ArgMax <axis = 1, keepdims = 0> (m)"
    write("model.onnx", f"(float[N, 3, 50] x) => (int64[N] y) {{ {graph} }}")
    np.savez("data.npz", x=SIGNALS, y=(SIGNALS.mean(2).argmax(1) + (np.arange(300) < 30)) % 3)
    assert validate("model.onnx --data data.npz --report page.html").json["top1"] == 90


def test_pictures_saved_as_bytes_are_targets_for_outputs_from_0_to_1(validate):
    pictures = np.random.default_rng(0).integers(0, 256, (9, 8, 8, 3), np.uint8)
    np.savez("data.npz", x=pictures, y=pictures)
    for gain in (0.9, 0.9 * 255):
        write_scaler("model.onnx", gain, "N, 3, 8, 8", ModelInfo(Preprocess((0,) * 3, (1,) * 3, (8, 8))))
        each = -10 * np.log10(np.square(0.1 * pictures / 255).mean((1, 2, 3)))
        assert validate("model.onnx --data data.npz").json["psnr"] == pytest.approx(each.mean(), rel=1e-5)


@pytest.mark.parametrize(("count", "status"), [(1, 1), (3, 1), (300, 0)])
def test_too_few_targets_to_tell_do_not_pass(validate, count, status):
    write_scaler("model.onnx", 1.1)
    write_scaler("other.onnx", 0.9)
    gains = 1 + 0.08 * np.resize([0, 1, -1], 300).reshape(-1, 1, 1)  # each model is the better one on some
    np.savez("data.npz", x=np.ones_like(SIGNALS)[:count], y=(gains * np.ones_like(SIGNALS))[:count])
    done = validate("model.onnx --data data.npz --reference other.onnx")
    assert (done.status, "too few samples to tell" in done.err) == (status, bool(status))


def test_prepared_pictures_go_in_as_they_are(validate):
    write_scaler("model.onnx", 1.0, "N, 3, 8, 8", ModelInfo(PREPROCESS))
    prepared = SIGNALS.ravel()[:1920].reshape(10, 3, 8, 8)
    np.savez("data.npz", x=prepared, y=prepared + 0.5)
    assert validate("model.onnx --data data.npz").json["mean_error"] == pytest.approx(0.5)


@pytest.mark.parametrize("peak", [1, 255])
def test_psnr_of_pictures_is_the_mean_of_their_own(validate, peak):
    write_scaler("model.onnx", 0.9, "N, 3, 8, 8")
    write_scaler("better.onnx", 0.95, "N, 3, 8, 8")
    pictures = (
        peak * np.random.default_rng(0).random((40, 3, 8, 8)) * np.linspace(0.1, 1, 40).reshape(-1, 1, 1, 1)
    ).astype(np.float32)
    np.savez("data.npz", x_test=pictures, y_test=pictures.transpose(0, 2, 3, 1))
    done = validate("model.onnx --data data.npz --reference better.onnx --report page.html")
    each = 10 * np.log10(peak**2 / np.square(0.1 * pictures).mean((1, 2, 3)))
    assert (done.json["psnr"], done.json["mean_error"]) == pytest.approx((each.mean(), 0.1 * pictures.mean()), rel=1e-5)
    assert np.diff(done.json["interval"]) == pytest.approx(2 * 2.023 * each.std(ddof=1) / np.sqrt(40), rel=1e-3)
    assert done.status == 1 and "PSNR dropped 6.02 dB" in done.err
    assert f"#{each.argmin()}" in Path("page.html").read_text()


def test_a_measurement_and_a_metric_of_ones_own(validate):
    write("model.onnx", "(float[N, 3, 50] x) => (float[N, 1, 1] y) { y = ReduceMax <axes = [1, 2]> (x) }")
    np.savez("data.npz", x=SIGNALS, y=SIGNALS.max((1, 2)) + np.tile([0.1, -0.3], 150))
    Path("mine.py").write_text("def close(output, expected):\n    return abs(output.ravel() - expected) < 0.2\n")
    done = validate("model.onnx --data data.npz --max-score 0.1")
    assert (done.status, done.json["score_name"], done.json["score"]) == (1, "mean error", pytest.approx(0.2))
    done = validate("model.onnx --data data.npz --metric mine:close --min-score 0.4")
    assert (done.status, done.json["score_name"], done.json["metric"]) == (0, "close", 0.5)


def write_masked(pictures, masks, name="a"):
    """Red, with a green right half. The mask calls the last quarter blue, and ignores the top rows."""
    pixels, mask = np.full((16, 32, 3), COLOURS["red"], np.uint8), np.zeros((16, 32), np.uint8)
    pixels[:, 16:], mask[:, 16:], mask[:, 20:], mask[:4] = COLOURS["green"], 1, 2, 255
    for folder, picture in ((pictures, Image.fromarray(pixels)), (masks, Image.fromarray(mask).convert("P"))):
        Path(folder).parent.mkdir(parents=True, exist_ok=True)
        picture.save(folder.format(name))
    return pixels, mask


@pytest.mark.parametrize(
    ("pictures", "masks"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("val/images/{}.bmp", "val/labels/{}_mask.png"),
        ("images/test/{}.png", "annotations/test/{}.png"),
        ("test_images/{}.png", "test_masks/{}.png"),
    ],
)
def test_mean_iou_of_the_part_that_the_model_sees(validate, pictures, masks):
    write_scaler("model.onnx", 1.0, "N, 3, 8, 8", ModelInfo(PREPROCESS))
    pixels, mask = write_masked(f"data/{pictures}", f"data/{masks}")
    np.savez("data.npz", images=[pixels], masks=[mask])
    for data in ("data", "data.npz"):
        assert validate(f"model.onnx --data {data} --report page.html").json["mean_iou"] == (100 + 50 + 0) / 3
    assert "IoU 50.0%" in Path("page.html").read_text()


@pytest.mark.parametrize(
    "form",
    [
        lambda masks: masks.astype(np.float32),
        lambda masks: masks[:, None],
        lambda masks: masks[..., None],
        lambda masks: np.eye(3)[masks],
        lambda masks: np.eye(3, dtype=bool)[masks].transpose(0, 3, 1, 2),
    ],
)
def test_masks_in_the_forms_that_frameworks_use(validate, form):
    write_scaler("model.onnx", 1.0, "N, 3, 8, 8", ModelInfo(PREPROCESS))
    pixels, mask = write_masked("data/images/{}.png", "data/masks/{}.png")
    np.savez("data.npz", x=[pixels], y=form(mask[None, [-1] * 16]))
    assert validate("model.onnx --data data.npz").json["mean_iou"] == (100 + 50 + 0) / 3


def test_black_and_white_masks_for_one_channel(validate):
    write_scaler("model.onnx", 1.0, "N, 1, 3, 50")
    truth = SIGNALS > 0.5
    np.savez("data.npz", x=SIGNALS, y=255 * truth.astype(np.uint8))
    expected = 50 * (truth.sum() / (SIGNALS > 0).sum() + (SIGNALS <= 0).sum() / (~truth).sum())
    assert validate("model.onnx --data data.npz").json["mean_iou"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.rename(path.with_stem("b")), "needs one mask"),
        (lambda path: Image.new("RGB", (32, 16), "red").save(path), "which class is which"),
        (lambda path: Image.new("L", (32, 16), 7).save(path), "from 0 to 2"),
        (lambda path: Image.new("L", (16, 32)).save(path), "cannot cover"),
        (lambda path: Image.new("L", (32, 16)).save(path, "JPEG"), "JPEG blurs"),
    ],
)
def test_a_mask_that_would_mislead_is_refused(validate, spoil, cause):
    write_scaler("model.onnx", 1.0, "N, 3, 8, 8", ModelInfo(PREPROCESS))
    write_masked("data/images/{}.png", "data/masks/{}.png")
    spoil(Path("data/masks/a.png"))
    done = validate("model.onnx --data data")
    assert done.status == 2 and cause in done.err


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": SIGNALS}, "nothing to score"),
        ({"x_train": SIGNALS, "y_train": SIGNALS}, "x_test"),
        ({"x": SIGNALS.transpose(0, 2, 1), "y": SIGNALS}, "has the shape [50, 3]"),
        ({"x": SIGNALS, "y": SIGNALS[:, :2]}, "cannot be scored"),
        ({"x": SIGNALS, "y": SIGNALS[:9]}, "300 samples"),
        ({"x": np.where(np.arange(300).reshape(-1, 1, 1) == 270, np.nan, SIGNALS), "y": SIGNALS}, "#270"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(validate, arrays, cause):
    write_scaler("model.onnx", 1.0)
    np.savez("data.npz", **arrays)
    done = validate("model.onnx --data data.npz")
    assert done.status == 2 and cause in done.err


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_ten_times_the_tensors_take_no_more_memory(validate, save):
    write_scaler("model.onnx", 1.0, "N, 3, 5000")

    def peak(count):
        save("data.npz", x=np.zeros((count, 3, 5000), np.float32), y=np.full((count, 3, 5000), 0.5, np.float32))
        tracemalloc.start()
        try:
            assert validate("model.onnx --data data.npz --reference model.onnx").json["samples"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(30) + 2 * 10**6 > peak(300)  # the data grows by 32 MB
