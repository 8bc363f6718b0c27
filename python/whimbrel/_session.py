"""Loading and running a model."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from whimbrel import _native
from whimbrel._descriptions import ModelInfo, ModelMetadata, NodeArg
from whimbrel._errors import Closed, InvalidArgument, InvalidModel
from whimbrel._io import encode_path
from whimbrel._native import is_plain_array
from whimbrel._options import RunOptions, SessionOptions
from whimbrel._ort.session import OrtMethods, warn_of_unknown, with_overrides, write_optimized_model
from whimbrel._ort.value import OrtValue
from whimbrel._pickling import reduce_session
from whimbrel._providers import CPU, Providers, Settings, load_on_first_usable
from whimbrel._values import buffer_to_engine, from_engine, to_engine
from whimbrel.capi.onnxruntime_pybind11_state import NoSuchFile

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview
Self = TypeVar("Self", bound="InferenceSession")


class InferenceSession(OrtMethods):
    """A model that is ready to run, from a path or from its bytes. Any threads may use it at once."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Settings] | None = None,
        **ignored: object,
    ) -> None:
        self._source: Path | bytes
        if isinstance(path_or_bytes, (bytes, bytearray, memoryview)):
            self._source = self._model_bytes = bytes(path_or_bytes)
        elif isinstance(path_or_bytes, (str, os.PathLike)):
            self._model_path = os.fsdecode(path_or_bytes)
            self._source = Path(self._model_path).absolute()
        else:
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a whimbrel.SessionOptions, not {type(sess_options)}")
        warn_of_unknown(ignored)
        source = self._source if self._model_path is None else self._model_path
        load_on_first_usable(partial(self._load, source), sess_options or SessionOptions(), providers, provider_options)
        if self._options.optimized_model_filepath:
            write_optimized_model(self._source, self._options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named values, or with no names all outputs. A name may be that of any value between nodes."""
        if output_names and isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names, such as [{output_names!r}]")
        return list(map(from_engine, self._run(self._convert(input_feed), output_names or (), run_options)))

    def run_into(
        self,
        outputs: Mapping[str, NDArray[Any]],
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> None:
        """Computes the named values into contiguous arrays of their exact type and shape."""
        buffers = [(name, buffer_to_engine(name, array)) for name, array in outputs.items()]
        self._run_into(self._convert(input_feed), buffers, run_options)

    def run_keeping_all(self, input_feed: Mapping[str, Any], run_options: RunOptions | None = None) -> dict[str, Any]:
        """Computes every node output of the main graph, by name."""
        values = self._session.run_keeping_all(self._convert(input_feed), run_options)
        return {name: from_engine(value) for name, value in values.items()}

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must give."""
        return with_overrides(self._session.inputs(), self._options)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default in the model."""
        return self._session.overridable_initializers()

    def get_outputs(self) -> list[NodeArg]:
        """Their shapes are as the model declares them."""
        return with_overrides(self._session.outputs(), self._options)

    def get_modelmeta(self) -> ModelMetadata:
        return self._session.metadata()

    def get_providers(self) -> list[str]:
        """The one provider that the session uses."""
        return [self._provider]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The settings that have an effect, by provider."""
        settings = {"device_id": self._options.device_id, **self._options.provider_options}
        return {self._provider: {} if self._provider == CPU else {key: str(value) for key, value in settings.items()}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Settings] | None = None
    ) -> None:
        """Loads the model again. If that fails, the session stays as it was."""
        if self.closed:
            raise Closed("the session is closed")
        options = self._options if self._provider == CPU else replace(self._options, device_id=0, provider_options={})
        load_on_first_usable(partial(self._load, self._source), options, providers, provider_options)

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

    def describe_padding(self) -> str:
        """What becomes of a batch's padding: "skipped", or when it is, or which node keeps it from being skipped."""
        return self._session.describe_padding()

    def diagnostics(self) -> dict[str, Any]:
        """Versions, providers, threads, memory settings, and the model's source, digest and signature."""
        return dict(json.loads(self._session.diagnostics()))

    def digests(self) -> dict[str, Any]:
        """The `SessionOptions` that pin the files which were loaded. It reads them again, unless they were pinned."""
        model, external = self._session.digests()
        return {"expected_sha256": model, "expected_external_sha256": external}

    def share(self: Self, sess_options: SessionOptions | None = None) -> Self:
        """Another session on the model as it was loaded, which is closed on its own.

        It shares the packed weights, and reads no file, unless the options differ in what shapes them.
        """
        other = self.__copy__()
        options = sess_options or self._options
        if self._provider != CPU:
            settings = self._options.provider_options | options.provider_options
            device = self._options.device_id if options.device_id == 0 else options.device_id
            options = replace(options, device_id=device, provider_options=settings)
        other._adopt(self._session.share(options, self._provider), options, self._provider)
        return other

    def close(self) -> None:
        """New runs get `Closed`, and the memory goes once those under way have finished."""
        self._session.close()

    @property
    def closed(self) -> bool:
        return self._session.closed()

    def __copy__(self: Self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_session(self, self._source)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self, source: str | Path | bytes, options: SessionOptions, provider: str) -> None:
        encoded = source if isinstance(source, bytes) else encode_path(source)
        try:
            session = _native.Session.open(encoded, not isinstance(source, bytes), options, provider)
        except InvalidModel as error:
            if isinstance(source, bytes) or os.access(source, os.F_OK):
                raise
            raise NoSuchFile(*error.args) from None
        self._adopt(session, options, provider)

    def _adopt(self, session: _native.Session, options: SessionOptions, provider: str) -> None:
        self._session, self._options, self._provider = session, options, provider
        self._declared = {arg.name: arg for arg in session.inputs() + session.overridable_initializers()}
        runs = session.run, session.run_into, session.run_bound
        self._run, self._run_into, self._run_bound = self._observed(options, provider, *runs)

    def _convert(self, input_feed: Mapping[str, Any]) -> list[tuple[str, Any]]:
        return [
            (name, value if is_plain_array(value) else self._convert_one(name, value))
            for name, value in input_feed.items()
            if value is not None or name in self._declared
        ]

    def _convert_one(self, name: str, value: Any) -> Any:
        try:
            plain = value._held_for(self._session) if isinstance(value, OrtValue) else value
            return to_engine(plain, self._declared.get(name))
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgument(f"input {name!r} cannot be read as a tensor: {error}") from error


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
