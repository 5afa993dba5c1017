import pytest
from toys import write_colour_folders, write_colour_model


@pytest.fixture
def colours(tmp_path, monkeypatch):
    """The current folder, with model.onnx and photos/, which it classifies without a mistake."""
    monkeypatch.chdir(tmp_path)
    write_colour_model(tmp_path / "model.onnx")
    write_colour_folders(tmp_path / "photos")
    return tmp_path
