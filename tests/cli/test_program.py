import subprocess
import sys
from pathlib import Path

import pytest

from adder_cli import reference
from adder_cli.failures import explain
from adder_cli.main import COMMANDS
from adder_runtime.installation import TRAIN_EXTRA


def run_without(modules, *arguments):
    script = f"import sys; sys.modules.update(dict.fromkeys({list(modules)})); import adder_cli.__main__"
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    done = run_without([*TRAIN_EXTRA, "numpy", "onnxruntime", "PIL", "requests", "jinja2"], "--help")
    assert done.returncode == 0 and all(name in done.stdout for name in COMMANDS)


def test_the_base_install_validates_and_reports(colours):
    done = run_without(TRAIN_EXTRA, "validate", "model.onnx", "--data", "photos", "--report", "report.html")
    assert done.returncode == 0, done.stderr
    assert "100.00%" in done.stdout and "Confusion matrix" in Path("report.html").read_text()


@pytest.mark.parametrize(
    "command",
    ["demo", "inspect model.onnx", "quantize model.onnx --data photos -o q.onnx", "train --arch resnet8 -o run"],
)
def test_a_command_that_needs_the_train_extra_says_so(colours, command):
    done = run_without(TRAIN_EXTRA, *command.split())
    assert done.returncode == 2 and "train extra" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("error", [ValueError("a bug"), ModuleNotFoundError(name="adder_cli.typo")])
def test_our_own_faults_are_not_blamed_on_the_user(error):
    assert explain(error) is None


def test_the_reference_is_up_to_date():
    assert (Path(__file__).parents[2] / "docs" / "cli.md").read_text() == reference.render(), "run: make docs"
