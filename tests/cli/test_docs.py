"""The manual's examples run as they are printed."""

import re
import shlex
from pathlib import Path

import pytest


@pytest.fixture
def follow(adderctl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_blocks(page, **options):
        variables = {}
        text = (Path(__file__).parents[2] / "docs" / page).read_text()
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "python":
                exec(block, variables)
                continue
            for program, *arguments in map(shlex.split, block.splitlines()):
                done = adderctl(*arguments, *options.get(arguments[0], "").split())
                assert (program, done.status) == ("adderctl", 0), done.err
        return variables

    return run_blocks


def test_the_tutorial(follow):
    no_download = "--arch resnet8 --size 16 --epochs 10"
    assert follow("tutorial.md", train=no_download)["prediction"].label == "two"
    page = Path("report.html").read_text()
    assert all(heading in page for heading in ("Confusion matrix", "Weights", "Quantization error"))


def test_the_python_api(follow):
    variables = follow("python-api.md")
    assert variables["result"].passed and variables["result"].top1 > 80
    assert (variables["plain_scores"] == variables["scores"]).all()
