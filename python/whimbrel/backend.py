"""The interface of `onnx.backend`. This module alone needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from whimbrel._errors import InvalidArgument, ProviderUnavailable
from whimbrel._options import RunOptions, SessionOptions
from whimbrel._session import InferenceSession, ModelSource

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    if len(values) > len(names):
        raise InvalidArgument(f"{len(values)} inputs were given, but there are only {len(names)}: {', '.join(names)}")
    return dict(zip(names, values, strict=False))


def _type_of(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.helper.make_optional_type_proto(_type_of(np.float32(0)))
    if isinstance(value, (list, tuple)):
        return onnx.helper.make_sequence_type_proto(_type_of(value[0] if value else np.float32(0)))
    dtype = np.asarray(value).dtype
    code = onnx.TensorProto.STRING if dtype.kind in "OSU" else onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return onnx.helper.make_tensor_type_proto(code, None)


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [arg.name for arg in session.get_inputs() + session.get_overridable_initializers()]
        self._outputs = base.namedtupledict("Outputs", [arg.name for arg in session.get_outputs()])

    def run(self, inputs: Any, run_options: RunOptions | None = None, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name or in order. The result is indexed by position or by name."""
        return self._outputs(*self.session.run(None, _by_name(inputs, self._input_names), run_options))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto | ModelSource,
        device: str = "CPU",
        sess_options: SessionOptions | None = None,
        **kwargs: Any,
    ) -> BackendRep:
        if not cls.supports_device(device):
            raise ProviderUnavailable(f"device {device!r} cannot be used; the only one is 'CPU'")
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(InferenceSession(source, sess_options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node, at the keyword `opset_version` of its domain or else at the newest."""
        feeds = _by_name(inputs, [name for name in node.input if name])
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [onnx.helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
        opsets = {"": newest[""], node.domain: kwargs.pop("opset_version", newest.get(node.domain, 1))}
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(*o) for o in opsets.items()])
        return cls.run_model(model, feeds, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
