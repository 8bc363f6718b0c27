"""The methods of `InferenceSession` that only ONNX Runtime's callers need."""

import os
import sys
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from whimbrel import _native
from whimbrel._descriptions import NodeArg
from whimbrel._errors import InvalidArgument
from whimbrel._io import save_model
from whimbrel._options import GraphOptimizationLevel, RunOptions, SessionOptions
from whimbrel._ort.binding import IOBinding
from whimbrel._ort.profile import Profile
from whimbrel._ort.seeding import NativeRun, seeded
from whimbrel._ort.value import OrtValue

if TYPE_CHECKING:
    from concurrent.futures import Executor

_IGNORED_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}
_EXTERNAL_DATA_ENTRY = "session.optimized_model_external_initializers_file_name"


def warn_of_unknown(keywords: Mapping[str, object]) -> None:
    """ONNX Runtime's constructor takes any keyword, so programs with a misspelt one exist, and run."""
    if unknown := sorted(keywords.keys() - _IGNORED_KEYWORDS):
        warnings.warn(f"InferenceSession ignores the unknown arguments {unknown}", stacklevel=3)


def with_overrides(args: list[NodeArg], options: SessionOptions) -> list[NodeArg]:
    """Applies `add_free_dimension_override_by_name`."""
    if not (sizes := options._dimensions):
        return args
    return [
        replace(arg, shape=[sizes.get(size, size) if isinstance(size, str) else size for size in arg.shape])
        for arg in args
    ]


def write_optimized_model(source: Path | bytes, options: SessionOptions) -> None:
    if os.fsdecode(options.optimized_model_filepath).lower().endswith(".ort") or (
        options._entries.get("session.save_model_format", "").upper() == "ORT"
    ):
        raise InvalidArgument(
            "optimized_model_filepath is written as ONNX, and not in ONNX Runtime's own format (.ort)"
        )
    if options._external_data_folder:
        raise InvalidArgument("optimized_model_filepath needs the external data beside the model")
    if options._initializers or options._external_files:
        raise InvalidArgument("optimized_model_filepath cannot be written with weights that come from memory")
    if isinstance(source, bytes):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "model.onnx").write_bytes(source)
            return write_optimized_model(path, options)
    save_model(
        source,
        options.optimized_model_filepath,
        optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
        external_data=bool(options._entries.get(_EXTERNAL_DATA_ENTRY)),
        limits=options.limits,
    )


@cache
def _background_threads(process: int) -> "Executor":
    """By process, as a fork keeps no threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), "whimbrel-run-async")


class OrtMethods:
    run: Callable[..., list[Any]]
    _session: _native.Session
    _convert_one: Callable[[str, Any], Any]
    _run_bound: NativeRun
    _model_path: str | None = None
    _model_bytes: bytes | None = None
    _profile: Profile | None = None

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        self._run_bound(iobinding._ready_to_run(), run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(output) for output in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread calls `callback(outputs, user_data, error)`, where `error` is "" or why."""
        feed = dict(input_feed)

        def run_and_call_back() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or type(error).__name__
            try:
                callback(outputs, user_data, message)
            except Exception:
                sys.excepthook(*sys.exc_info())  # Nobody waits for the future.

        _background_threads(os.getpid()).submit(run_and_call_back)

    def end_profiling(self) -> str:
        """Writes the profile and gives its file's name, or "" if there is none to write."""
        return self._profile.end() if self._profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_time_ns if self._profile else 0

    def disable_fallback(self) -> None:
        """Has no effect: a session never changes its provider by itself."""

    def enable_fallback(self) -> None:
        """Has no effect: a session never changes its provider by itself."""

    def _observed(self, options: SessionOptions, provider: str, *runs: NativeRun) -> list[NativeRun]:
        """The native methods as they are, unless runs are to be seeded or profiled."""
        self._profile = Profile(options.profile_file_prefix, provider) if options.enable_profiling else None
        if self._profile is None:
            return seeded(runs)
        weakref.finalize(self, self._profile.end)
        return seeded([self._profile.recording(run) for run in runs])
