"""A policy in an ONNX file: one that `deeprl.export` wrote, or anyone else's."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from deeprl.datasets.dataset import Dataset
from deeprl.envs.encoding import by_position
from deeprl.errors import UserError, needs_extra
from deeprl.text import abridged

CHUNK = 10_000
_TYPES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(int64)": "int64",
    "tensor(int32)": "int32",
}


class OnnxPolicy:
    """Its one input is a batch of observations, and its first output their actions or probabilities.

    `metadata` is what `deeprl.export` recorded, and is empty for any other file.
    """

    def __init__(self, path: Path) -> None:
        with needs_extra("onnx"):
            import onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.path = path
        try:
            self.session = onnxruntime.InferenceSession(path, options)
        except Exception as error:  # its errors share no class of their own
            raise UserError(f"{path} is not an ONNX model that can be run: {error}") from None
        self.metadata: dict[str, Any] = json.loads(
            self.session.get_modelmeta().custom_metadata_map.get("deeprl", "{}")
        )

    def _inputs(self, log: Dataset) -> ndarray:
        flat = log.layout.fields(log.rows)["obs"]
        text = [name for name, labels in log.encoding.categories.items() if by_position(labels)]
        if text and not self.metadata:
            raise UserError(
                f"{self.path} does not say how it numbers {abridged(text)}: assess a function that calls it"
            )
        return log.encoding.numbered(flat)

    def outputs(self, log: Dataset) -> ndarray:
        given, (wanted, *others) = self._inputs(log), self.session.get_inputs()
        batched = len(wanted.shape) > 1 or given.shape[1] == 1
        shape = [size if isinstance(size, int) else -1 for size in wanted.shape[batched:]]
        step = 1 if not batched or isinstance(wanted.shape[0], int) else CHUNK
        if others or wanted.type not in _TYPES or (-1 not in shape and np.prod(shape) != given.shape[1]):
            found = ", ".join(f"{x.type} of shape {x.shape}" for x in (wanted, *others))
            raise UserError(
                f"{self.path} must take one batch of {abridged(log.encoding.columns)}; it takes {found}"
            )
        name, parts = self.session.get_outputs()[0].name, []
        for begin in range(0, len(given), step):
            part = given[begin : begin + step].astype(_TYPES[wanted.type])
            try:
                (output,) = self.session.run(
                    [name], {wanted.name: part.reshape([len(part)] * batched + shape)}
                )
            except Exception as error:
                raise UserError(f"{self.path} fails on the log's observations: {error}") from None
            parts.append(np.reshape(output, (len(part), -1)))
        outputs, labels = np.vstack(parts), log.encoding.actions
        if self.metadata and labels and by_position(labels):
            return np.array(labels)[outputs]
        return outputs.astype(str) if outputs.dtype == object else outputs
