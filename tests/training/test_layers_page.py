import re
from pathlib import Path


def test_the_manuals_loop_runs_as_printed_and_needs_no_refresh():
    page = (Path(__file__).parents[2] / "docs" / "layers.md").read_text()
    variables = {}
    for block in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(block, variables)
        images, labels = variables["batches"][0]
        assert (variables["model"](images).argmax(1) == labels).float().mean() > 0.8
