"""Loading and running a model."""

import copy
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from numpy.typing import NDArray

from whimbrel import _native
from whimbrel._descriptions import ModelInfo, ModelMetadata, NodeArg
from whimbrel._errors import InvalidArgument
from whimbrel._io import encode_path
from whimbrel._options import RunOptions, SessionOptions
from whimbrel._values import buffer_to_engine, from_engine, to_engine

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview
Provider = str | tuple[str, Mapping[Any, Any]]
Self = TypeVar("Self", bound="InferenceSession")


def _choose_provider(providers: Sequence[Provider] | None) -> str:
    """The first that is usable. Failing that it is the first of all, for the engine to refuse with its reason."""
    available = _native.available_providers()
    if isinstance(providers, str):
        providers = [providers]
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers or available]
    chosen = next((name for name in names if name in available), names[0])
    if skipped := names[: names.index(chosen)]:
        warnings.warn(f"{', '.join(skipped)} cannot be used here, so the session runs on {chosen}", stacklevel=3)
    return chosen


def _with_device(
    options: SessionOptions,
    chosen: str,
    providers: Sequence[Provider] | None,
    provider_options: Sequence[Mapping[Any, Any]] | None,
) -> SessionOptions:
    """ONNX Runtime's callers give the device among a provider's options, in a pair or in a parallel list."""
    pairs = [provider for provider in providers or () if not isinstance(provider, str)]
    for name, settings in [*pairs, *zip(providers or (), provider_options or (), strict=False)]:
        if name == chosen and "device_id" in settings:
            return replace(options, device_id=int(settings["device_id"]))
    return options


class InferenceSession:
    """A model that is ready to run, from a path or from its bytes. Any threads may use it at once."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        if isinstance(path_or_bytes, (bytes, bytearray, memoryview)):
            source, is_path = bytes(path_or_bytes), False
        elif isinstance(path_or_bytes, (str, os.PathLike)):
            source, is_path = encode_path(path_or_bytes), True
        else:
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a whimbrel.SessionOptions, not {type(sess_options)}")
        self._provider = _choose_provider(providers)
        self._options = _with_device(sess_options or SessionOptions(), self._provider, providers, provider_options)
        self._session = _native.Session.open(source, is_path, self._options, self._provider)
        self._declared = {arg.name: arg for arg in self.get_inputs() + self.get_overridable_initializers()}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named values, or with no names all outputs. A name may be that of any value between nodes."""
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names, such as [{output_names!r}]")
        outputs = self._session.run(self._convert(input_feed), output_names or (), run_options)
        return [from_engine(output) for output in outputs]

    def run_into(
        self,
        outputs: Mapping[str, NDArray[Any]],
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> None:
        """Computes the named values into contiguous arrays of their exact type and shape."""
        buffers = [(name, buffer_to_engine(name, array)) for name, array in outputs.items()]
        self._session.run_into(self._convert(input_feed), buffers, run_options)

    def run_keeping_all(self, input_feed: Mapping[str, Any], run_options: RunOptions | None = None) -> dict[str, Any]:
        """Computes every node output of the main graph, by name."""
        values = self._session.run_keeping_all(self._convert(input_feed), run_options)
        return {name: from_engine(value) for name, value in values.items()}

    def get_inputs(self) -> list[NodeArg]:
        return self._session.inputs()

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default in the model."""
        return self._session.overridable_initializers()

    def get_outputs(self) -> list[NodeArg]:
        return self._session.outputs()

    def get_modelmeta(self) -> ModelMetadata:
        return self._session.metadata()

    def get_providers(self) -> list[str]:
        return [self._provider]

    def get_session_options(self) -> SessionOptions:
        return self._options

    @property
    def intra_op_threads(self) -> int:
        """The most threads that one node uses."""
        return self._session.intra_op_threads()

    @property
    def mixes_rows(self) -> bool:
        """Whether dynamic quantization makes a row's result depend on the other rows of its batch."""
        return self._session.mixes_rows()

    def diagnostics(self) -> dict[str, Any]:
        """Versions, providers, threads, memory settings, and the model's source, digest and signature."""
        return dict(json.loads(self._session.diagnostics()))

    def share(self: Self, sess_options: SessionOptions | None = None) -> Self:
        """Another session on the model as it was loaded, which is closed on its own.

        It shares the packed weights, and reads no file, unless the options differ in what shapes them.
        """
        other = copy.copy(self)
        other._options = sess_options or self._options
        other._session = self._session.share(other._options)
        return other

    def close(self) -> None:
        """New runs get `Closed`, and the memory goes once those under way have finished."""
        self._session.close()

    @property
    def closed(self) -> bool:
        return self._session.closed()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _convert(self, input_feed: Mapping[str, Any]) -> list[tuple[str, Any]]:
        feeds = []
        for name, value in input_feed.items():
            try:
                feeds.append((name, to_engine(value, self._declared.get(name))))
            except (TypeError, ValueError, OverflowError) as error:
                raise InvalidArgument(f"input {name!r} cannot be read as a tensor: {error}") from error
        return feeds


def run_model(
    path_or_bytes: ModelSource, input_feed: Mapping[str, Any], sess_options: SessionOptions | None = None
) -> list[Any]:
    """Loads a model, runs it once, and returns all of its outputs."""
    return InferenceSession(path_or_bytes, sess_options).run(None, input_feed)


def inspect_model(
    path: str | os.PathLike[str], *, infer_shapes: bool = False, limits: _native.Limits | None = None
) -> ModelInfo:
    """Describes a model without preparing it to run."""
    return _native.inspect_model(encode_path(path), infer_shapes, limits or _native.Limits())
