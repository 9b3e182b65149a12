"""ONNX Runtime, on what paddle2onnx makes of a model. A finding may be the fault of either."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from refrt.formats.document import parse, read_json
from refrt.formats.loading import files_of
from refrt.oracle.adapters.files import FileBackend
from refrt.oracle.adapters.paddle import require_installed
from refrt.oracle.backend import Unsupported

OPSET = 19
FATAL = 4


class OnnxRuntime(FileBackend):
    name = "onnxruntime"
    last_words_to_decline = "the conversion is aborted", "There are unsupported features"

    def __init__(self) -> None:
        require_installed("paddle", "paddle2onnx", "onnxruntime", extra="onnx")

    def run_model(self, prefix: Path, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        import onnxruntime
        import paddle2onnx

        program, weights = files_of(prefix)
        try:
            # With no file to save to, it returns the model and applies no optimiser of its own.
            model = paddle2onnx.export(str(program), str(weights), opset_version=OPSET)
        except UnboundLocalError:  # That is what it raises after it has logged the real cause.
            model = None
        if not model:
            raise Unsupported("paddle2onnx cannot convert it")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL
        try:
            session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as error:
            raise Unsupported(str(error)) from error
        feeds = dict(zip((name for name, _ in parse(read_json(program), program).inputs), inputs))
        return session.run(None, {needed.name: feeds[needed.name] for needed in session.get_inputs()})
