"""A model in ONNX Runtime, always with our kernels."""

import os
import re
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.library import active_kernel, library_path
from adder_runtime.metadata import ModelInfo
from adder_runtime.ready import is_checkpoint, resolve_model
from adder_runtime.signature import Runnable, TensorSpec

# ONNX Runtime's exceptions share no base class.
_ORT_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    ValueError,
    *(kind for kind in vars(ort_state).values() if isinstance(kind, type) and issubclass(kind, Exception)),
)
_FATAL_ONLY = 4  # errors reach the caller as exceptions; logging them would say everything twice
_DOMAIN = b"ai.adderctl"
_WEIGHT_FILE = re.compile(rb"\n\x08location\x12([\x01-\x7f])")  # a protobuf entry, up to its value's length


class Session(Runnable):
    """`path` is an ONNX file or a ready model's name. `threads` defaults to one per core.

    `options` are for anything else that ONNX Runtime offers; the library is registered on them here, and they can
    serve any number of sessions.
    """

    def __init__(
        self, path: StrPath, threads: int | None = None, *, options: onnxruntime.SessionOptions | None = None
    ) -> None:
        self.path = resolve_model(path)
        if is_checkpoint(self.path):
            raise InputError(f"{path} is a checkpoint, not an ONNX model: run adderctl export on it first")
        if os.fsencode(self.path) != str(self.path).encode(errors="replace"):
            raise InputError(f"ONNX Runtime opens only paths that are valid UTF-8: rename {path}")
        self.kernel = active_kernel()
        options = options or onnxruntime.SessionOptions()
        options.register_custom_ops_library(library_path())
        callers_settings = options.log_severity_level, options.intra_op_num_threads
        options.log_severity_level = _FATAL_ONLY
        if threads is not None:
            options.intra_op_num_threads = threads
        try:
            self.inference_session = onnxruntime.InferenceSession(
                str(self.path), options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
            props = self.inference_session.get_modelmeta().custom_metadata_map
        except ort_state.InvalidProtobuf as error:
            raise InputError(f"{path} is not an ONNX model, or it is cut off") from error
        except _ORT_ERRORS as error:
            raise InputError(f"ONNX Runtime cannot load {path}: {error}") from error
        finally:
            options.log_severity_level, options.intra_op_num_threads = callers_settings
        self.info = ModelInfo.from_props(props)
        self.inputs = tuple(map(TensorSpec.of, self.inference_session.get_inputs()))
        self.outputs = tuple(map(TensorSpec.of, self.inference_session.get_outputs()))

    def uses_library(self) -> bool:
        """False for a file of standard operators alone."""
        return _DOMAIN in self.path.read_bytes()

    def weight_files(self) -> dict[str, Path]:
        """The files in the model's folder that hold its weights, as torch.onnx writes by default, by name."""
        content, folder = self.path.read_bytes(), self.path.parent
        names = {
            os.fsdecode(content[found.end() : found.end() + found[1][0]]) for found in _WEIGHT_FILE.finditer(content)
        }
        inside = (name for name in sorted(names) if not Path(name).is_absolute() and ".." not in Path(name).parts)
        return {str(Path(name)): folder / name for name in inside if (folder / name).is_file()}

    def run_all(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        if len(inputs) != len(self.inputs):
            raise InputError(f"{self.path} takes {len(self.inputs)} inputs, not {len(inputs)}")
        try:
            outputs: list[NDArray[Any]] = self.inference_session.run(
                None, {spec.name: x for spec, x in zip(self.inputs, inputs, strict=True)}
            )
        except _ORT_ERRORS as error:
            raise InputError(f"{self.path} cannot run on this input: {error}") from error
        return outputs
