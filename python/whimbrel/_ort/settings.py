"""The parts of `SessionOptions` and `RunOptions` that the engine itself does not read."""

import os
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from whimbrel._errors import InvalidArgument

# Entries that change ONNX Runtime's results in a way that the engine lacks, with the values that do not.
_HARMLESS_VALUES = {"session.gqa_value_layout": ("", "BNSH"), "mlas.qnbit.force_fp32": ("", "0")}


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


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

    # To ignore one of these would change the results.

    def add_initializer(self, name: str, value: object) -> NoReturn:
        raise InvalidArgument(
            f"initializer {name!r} cannot be replaced: feed it as an input, or share weights with session.share()"
        )

    def add_external_initializers(self, *_: object) -> NoReturn:
        raise InvalidArgument("external data cannot come from memory: load the model from a path beside its data")

    add_external_initializers_from_files_in_memory = add_external_initializers

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise InvalidArgument(
            f"{path} is built for ONNX Runtime: give its operators in SessionOptions.custom_operators"
        )


@dataclass(slots=True, kw_only=True)
class OrtRunSettings(_Settings):
    only_execute_path_to_fetches: bool = False
    """Has no effect: a run always computes only what its outputs need."""

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)
