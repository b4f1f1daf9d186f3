"""ONNX graphs, which run in ONNX Runtime."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.errors import InvalidInput
from calibrant.estimators.formats.base import NativeModel

_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
    "tensor(string)": object,
}
_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_SUM_TOLERANCE = 1e-3


class _Input(NamedTuple):
    name: str
    dtype: Any
    shape: tuple[int, ...]  # of one row: () or (columns,)
    positions: range  # among the model's columns


class Model(NativeModel):
    format = "onnx"
    title = "ONNX"
    package = "onnxruntime"
    saved_with = "onnx.save_model(model, 'model.onnx')"

    def __init__(self, content: bytes) -> None:
        # Unless this is set before it is imported, ONNX Runtime reports its use to its maker.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        runtime, self._onnx = self.library(), self.library("onnx")
        runtime.disable_telemetry_events()
        model = self._onnx.load_model_from_string(content)
        tensors = (part for part in _messages(model) if isinstance(part, self._onnx.TensorProto))
        if any(tensor.data_location == tensor.EXTERNAL for tensor in tensors):
            raise InvalidInput(
                "The ONNX file keeps its weights in other files, which a version does not store. Save it as "
                "one file, with save_as_external_data=False."
            )
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # its errors are raised too, and may quote the input
        self._session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self._inputs = self._read_inputs()
        width = self._inputs[-1].positions.stop
        is_named = len(self._inputs) == width > 1
        super().__init__(content, width, [each.name for each in self._inputs] if is_named else None)
        self._takes_one_row = any(each.shape[0] == 1 for each in self._session.get_inputs())
        self._output = self._probability_output(model.graph)
        self._read_classes(model.graph)
        texts = [position for each in self._inputs if each.dtype is object for position in each.positions]
        self.categories = {i: known for i, known in self._encoded(model.graph).items() if i in texts}
        # skl2onnx writes a learnt gap as "nan", and its imputers take "" for one.
        self.text_inputs = {i: "nan" if "nan" in self.categories.get(i, ()) else "" for i in texts}

    def _read_inputs(self) -> list[_Input]:
        inputs: list[_Input] = []
        for each in self._session.get_inputs():
            shape = tuple(each.shape[1:])
            is_table = len(each.shape) in (1, 2) and all(isinstance(size, int) for size in shape)
            if each.type not in _DTYPES or not is_table:
                raise InvalidInput(
                    f"The ONNX input {each.name!r} is a {each.type} of shape {each.shape}. Export the model "
                    "with inputs of numbers or text, each of shape [None, columns]."
                )
            start = inputs[-1].positions.stop if inputs else 0
            inputs.append(
                _Input(each.name, _DTYPES[each.type], shape, range(start, start + max((*shape, 1))))
            )
        return inputs

    def _probability_output(self, graph: Any) -> str:
        """A ZipMap's output, else one with a column for each class, else the one column of a sigmoid."""
        makers = {name: node for node in graph.node for name in node.output}
        for output in sorted(self._session.get_outputs(), key=lambda each: "map" not in each.type):
            if "map" in output.type:
                return str(output.name)
            if output.type not in ("tensor(float)", "tensor(double)"):
                continue
            maker = makers.get(output.name)
            while maker is not None and maker.op_type in (*_RESHAPING, "Cast"):
                maker = makers.get(maker.input[0])
            columns = output.shape[1] if len(output.shape) == 2 else 1
            if isinstance(columns, int) and columns > 2:
                self.classes_ = np.arange(columns)
                if maker is not None and _gives_logits(maker, makers):
                    self.response = "decision_function"
            if columns != 1 or (maker is not None and maker.op_type == "Sigmoid"):
                return str(output.name)
        raise self.not_classifier("no output of probabilities")

    def _read_classes(self, graph: Any) -> None:
        columns = len(self.classes_)
        for node in graph.node:  # a ZipMap comes after the classifier, and has the last word
            for name, labels in self._attributes(node).items():
                # One class against the rest has a classifier of two classes for each of its columns.
                if name.startswith("classlabels_") and len(labels) >= columns:
                    self.classes_ = np.array(labels)

    def _encoded(self, graph: Any) -> dict[int, list[Any]]:
        """The categories of each input column that reaches an encoder unchanged."""
        constants = {each.name: each for each in graph.initializer}
        holds = {each.name: list(each.positions) for each in self._inputs}
        found: dict[int, list[Any]] = {}
        for node in graph.node:
            sources = [holds.get(name) for name in node.input]
            if not sources or sources[0] is None:
                continue
            attributes = self._attributes(node)
            if node.op_type in _RESHAPING:
                holds[node.output[0]] = sources[0]
            elif node.op_type == "Concat" and all(sources):
                holds[node.output[0]] = [position for source in sources for position in source or ()]
            elif node.op_type in ("Gather", "ArrayFeatureExtractor") and node.input[1] in constants:
                picked = self._onnx.numpy_helper.to_array(constants[node.input[1]]).ravel()
                if node.op_type != "Gather" or attributes.get("axis", 0) != 0:
                    holds[node.output[0]] = [sources[0][i] for i in picked]
            elif len(sources[0]) == 1:
                known = attributes.get("cats_strings") or attributes.get("keys_strings") or []
                if any(known):  # an imputer is an encoder of "" alone
                    found.setdefault(sources[0][0], []).extend(known)
        return found

    def _attributes(self, node: Any) -> dict[str, Any]:
        return {
            each.name: [text.decode() for text in each.strings]
            if each.strings
            else self._onnx.helper.get_attribute_value(each)
            for each in node.attribute
            if each.name.startswith(("classlabels_", "cats_", "keys_", "axis"))
        }

    def respond(self, columns: list[Any]) -> Floats:
        if self._takes_one_row and len(columns[0]) > 1:
            rows = ([column[i : i + 1] for column in columns] for i in range(len(columns[0])))
            return np.concatenate([self.respond(row) for row in rows])
        feed = {each.name: _tensor(each, columns) for each in self._inputs}
        (answer,) = self._session.run([self._output], feed)
        if isinstance(answer, list):
            labels = self.classes_.tolist()
            answer = [[row[label] for label in labels] for row in answer]
        table = np.asarray(answer, np.float64).reshape(len(columns[0]), -1)
        is_off = (table < -_SUM_TOLERANCE).any() or (abs(table.sum(axis=1) - 1) > _SUM_TOLERANCE).any()
        is_off = (is_off and self.response == "predict_proba") or table.shape[1] != len(self.classes_)
        if table.shape[1] > 1 and is_off:
            raise ValueError(f"its output is not the probabilities of {len(self.classes_)} classes")
        return table


def _gives_logits(node: Any, makers: dict[str, Any]) -> bool:
    """A network that was trained on cross-entropy ends in a linear layer, with or without its bias."""
    last = [makers.get(name) for name in node.input] if node.op_type == "Add" else [node]
    return any(each is not None and each.op_type in ("Gemm", "MatMul", "LogSoftmax") for each in last)


def _tensor(wanted: _Input, columns: list[Any]) -> Any:
    table = np.column_stack([columns[position] for position in wanted.positions])
    cast = table.astype(wanted.dtype)
    if cast.dtype.kind in "ib" and (cast != table).any():
        raise ValueError(f"the input {wanted.name!r} takes only whole numbers")
    return cast.reshape(-1, *wanted.shape)


def _messages(message: Any) -> Iterator[Any]:
    """Every part of a model, since tensors also lie in attributes, subgraphs and functions."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(part)
