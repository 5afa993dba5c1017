"""The Kotlin example, compiled against ONNX Runtime's Java classes and run on this machine's JVM.

Android's Bitmap and Os are stand-ins, and the libraries are this machine's.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from adder_runtime import Classifier, library_path

pytestmark = pytest.mark.devices

HERE = Path(__file__).parent


def test_the_example_labels_a_bitmap(official, cifar10_test, tmp_path):
    if not (java := os.environ.get("ADDERCTL_ORT_JAVA")):
        pytest.skip("ADDERCTL_ORT_JAVA does not name ONNX Runtime's Java classes")
    sources = [HERE.parents[1] / "examples/kotlin/Classifier.kt", *(HERE / "kotlin").glob("*.kt")]
    subprocess.run(["kotlinc", "-Werror", "-cp", java, "-d", tmp_path / "classes", *sources], check=True)

    frame = np.asarray(cifar10_test.picture(0).resize((64, 48)).convert("RGBA"))
    classifier = Classifier(official["app"])
    (tmp_path / "frame.rgba").write_bytes(frame.tobytes())
    arguments = [official["app"], tmp_path / "frame.rgba", "64", "48", *classifier.labels]
    label, confidence = subprocess.check_output(
        ["kotlin", "-cp", f"{tmp_path}/classes:{java}", "MainKt", *arguments],
        env=os.environ | {"LD_LIBRARY_PATH": str(Path(library_path()).parent)},
        text=True,
    ).split()
    assert (label, float(confidence)) == ("cat", pytest.approx(classifier(frame).confidence, abs=1e-4))
