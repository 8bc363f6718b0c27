"""The parts of `SessionOptions` and `RunOptions` that come from ONNX Runtime's interface."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whimbrel import _native
from whimbrel._errors import InvalidArgument
from whimbrel._ort.value import OrtValue
from whimbrel._values import to_engine

# Entries that change ONNX Runtime's results in a way that the engine lacks, with the values that do not.
_HARMLESS_VALUES = {"session.gqa_value_layout": ("", "BNSH"), "mlas.qnbit.force_fp32": ("", "0")}


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _OperatorLibrary:
    """A pickle of it has only the path, and loads the library again."""

    def __init__(self, path: str) -> None:
        # A bare name is for the system to find.
        self.path = str(Path(path).absolute()) if os.sep in path else path
        self.operators = _native.OperatorLibrary(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)


@dataclass(slots=True, kw_only=True)
class _Settings:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def _add_entry(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"the key and the value of a config entry are strings, not {key!r} and {value!r}")
        self._entries = self._entries | {key: value}  # Copies of the options must not see it.

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            # Callers probe for an entry by catching this class.
            raise RuntimeError(f"{type(self).__name__} has no config entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, kw_only=True)
class OrtSessionSettings(_Settings):
    enable_profiling: bool = False
    """Records every node of every run, until `end_profiling()` writes the file."""
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str | os.PathLike[str] = ""
    """Where the session writes its model, after the rewrites that stay standard ONNX."""
    _dimensions: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False, compare=False)
    _external_files: dict[str, NDArray[np.uint8]] = field(default_factory=dict, repr=False, compare=False)
    _libraries: dict[str, _OperatorLibrary] = field(default_factory=dict, repr=False)

    # These cannot change a result, and have no effect.
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value not in _HARMLESS_VALUES.get(key, (value,)):
            raise InvalidArgument(f"the config entry {key}={value!r} would change the results, and is not supported")
        self._add_entry(key, value)

    @property
    def _flushes_denormals(self) -> bool:
        return self._entries.get("session.set_denormal_as_zero") == "1"

    @property
    def _external_data_folder(self) -> str:
        return self._entries.get("session.model_external_initializers_file_folder_path", "")

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The session reports this size for the dimension. It still runs with any other."""
        self._dimensions = self._dimensions | {name: size}

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: a plan is made for each shape anyway."""

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """The session uses this tensor in place of the model's initializer of that name, if it has one.

        Its type and shape must be the same. It is not copied, and must not change afterwards.
        """
        if not isinstance(value, OrtValue):
            raise InvalidArgument(f"the value for initializer {name!r} must be an OrtValue, not {type(value).__name__}")
        if name in self._initializers:
            raise InvalidArgument(f"initializer {name!r} has been added already")
        self._initializers = self._initializers | {name: value.numpy()}

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """The same for initializers whose external data then need not exist."""
        if len(names) != len(values):
            raise InvalidArgument(f"there are {len(names)} names for {len(values)} values")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the bytes of files of external data, by the locations that the model has for them."""
        if not len(names) == len(buffers) == len(lengths):
            raise InvalidArgument(f"there are {len(names)} names, {len(buffers)} buffers and {len(lengths)} lengths")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            if not 0 <= length <= len(content := np.frombuffer(buffer, np.uint8)):
                raise InvalidArgument(f"the length of {name!r} is {length}, but its buffer has {len(content)} bytes")
            self._external_files = self._external_files | {name: content[:length]}

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Adds the operators of a library that was built for ONNX Runtime, such as that of onnxruntime-extensions."""
        library = _OperatorLibrary(os.fspath(path))
        self._libraries = self._libraries | {library.path: library}

    def _weights_for_engine(self) -> list[list[tuple[str, Any]]]:
        return [
            [(name, to_engine(array, None)) for name, array in tensors.items()]
            for tensors in (self._initializers, self._external_files)
        ]


@dataclass(slots=True, kw_only=True)
class OrtRunSettings(_Settings):
    only_execute_path_to_fetches: bool = False
    """Has no effect: a run always computes only what its outputs need."""

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)
