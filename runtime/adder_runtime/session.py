"""A model in ONNX Runtime, always with our kernels."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

from adder_runtime.errors import InputError
from adder_runtime.files import StrPath
from adder_runtime.library import active_kernel, library_path
from adder_runtime.metadata import ModelInfo
from adder_runtime.ready import is_checkpoint, resolve_model

# ONNX Runtime's exceptions share no base class.
_ORT_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    ValueError,
    *(kind for kind in vars(ort_state).values() if isinstance(kind, type) and issubclass(kind, Exception)),
)
_FATAL_ONLY = 4  # errors reach the caller as exceptions; logging them would say everything twice


class Session:
    """`path` is an ONNX file or a ready model's name. `threads` defaults to one per core.

    `options` are for anything else that ONNX Runtime offers; the library is registered on them here.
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
        options.log_severity_level = _FATAL_ONLY
        if threads is not None:
            options.intra_op_num_threads = threads
        options.register_custom_ops_library(library_path())
        try:
            self.inference_session = onnxruntime.InferenceSession(
                str(self.path), options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
            props = self.inference_session.get_modelmeta().custom_metadata_map
        except ort_state.InvalidProtobuf as error:
            raise InputError(f"{path} is not an ONNX model, or it is cut off") from error
        except _ORT_ERRORS as error:
            raise InputError(f"ONNX Runtime cannot load {path}: {error}") from error
        self.info = ModelInfo.from_props(props)
        self._input_names = [spec.name for spec in self.inference_session.get_inputs()]

    def run(self, *inputs: NDArray[Any]) -> NDArray[Any]:
        """The model's first output."""
        return self.run_all(*inputs)[0]

    def run_batches(self, batches: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        """The first output for each batch, taking one batch at a time."""
        return map(self.run, batches)

    def run_all(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        """All of the model's outputs."""
        if len(inputs) != len(self._input_names):
            raise InputError(f"{self.path} takes {len(self._input_names)} inputs, not {len(inputs)}")
        try:
            outputs: list[NDArray[Any]] = self.inference_session.run(
                None, dict(zip(self._input_names, inputs, strict=True))
            )
        except _ORT_ERRORS as error:
            raise InputError(f"{self.path} cannot run on this input: {error}") from error
        return outputs
