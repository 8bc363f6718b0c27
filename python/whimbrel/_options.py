"""Options of sessions and runs, under ONNX Runtime's names where it has them. native/options.cpp reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, Protocol

from whimbrel._descriptions import NodeEvent
from whimbrel._kernels import CustomOperator
from whimbrel._native import Limits, StopSource
from whimbrel._ort.settings import OrtRunSettings, OrtSessionSettings


class GraphOptimizationLevel(IntEnum):
    """Every level above ORT_ENABLE_BASIC runs all passes."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class Allocator(Protocol):
    """A source of memory for runs. Any of the engine's threads may call it."""

    def allocate(self, size: int, alignment: int, /) -> int:
        """The address of a new block, or 0 when there is no memory."""

    def deallocate(self, address: int, size: int, alignment: int, /) -> None: ...


@dataclass(slots=True, kw_only=True)
class SessionOptions(OrtSessionSettings):
    """How a model is loaded and run. Set them as attributes or as keyword arguments."""

    intra_op_num_threads: int = 0
    """The most threads that one node uses. 0 means the cores that the process may use."""
    inter_op_num_threads: int = 0
    """The most nodes of one run that execute side by side. 0 means 1."""
    private_thread_pool: bool = False
    """Workers of its own, instead of those that all sessions share."""
    dedicated_run_threads: bool = False
    """Runs execute on a few long-lived threads, so that callers that come and go leave no heaps behind."""
    device_id: int = 0
    provider_options: dict[str, object] = field(default_factory=dict)
    """The settings of a GPU provider. Those that come with its name in `providers` are added to them."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    disabled_passes: list[str] = field(default_factory=list)
    """Passes to leave out, from `pass_names()`."""
    precision: Literal["fp32", "bf16", "int8", "fp16"] = "fp32"
    """Of products and convolutions. "int8" needs no calibration, "bf16" a CPU that has it, and "fp16" Vulkan."""
    float_nodes: list[str] = field(default_factory=list)
    """Nodes that stay in float32 at any precision, with all that is fused with them. One without a name is "#index"."""
    low_memory: bool = False
    """Turns off the transforms that enlarge weights to save arithmetic."""
    per_row_quantization: bool = False
    """Makes a row's result in a dynamically quantized product independent of the others in its batch."""
    skip_padding: bool = False
    """Leaves out the end of a sequence that its attention mask rules out. Outputs there are then unspecified."""
    keep_model: bool = False
    """Keeps the unoptimised weights, so that asking for a value between nodes does not read the file again."""
    limits: Limits = field(default_factory=Limits)
    allocator: Allocator | None = None
    check_allocator: bool = True
    """With an allocator: a custom kernel's output that is not from it, nor one of the kernel's inputs, is an error."""
    custom_operators: list[CustomOperator] = field(default_factory=list)

    enable_cpu_mem_arena: bool = True
    """Keeps a run's working memory for the next."""
    trim_on_release: bool = True
    """These three say when to give the heap's free pages back to the system. See also `set_heap_trimming`."""
    trim_after_load: bool = False
    trim_after_run: bool = False

    load_mode: Literal["default", "copy", "mapped", "metadata_only"] = "default"
    touch_pages: bool = False
    """In mapped mode: faults the pages in at load, and not in the first run."""
    io_threads: int = 0
    """1 is serial, more is exactly that many workers, and 0 or less is automatic."""
    io_block_bytes: int = 0
    trace_io: bool = False
    """Puts a trace of the load in the diagnostics."""

    expected_sha256: str | None = None
    """In hex of either case. The model is then loaded in copy mode, and other bytes are an `IntegrityError`."""
    expected_external_sha256: dict[str, str] = field(default_factory=dict)
    """The same for external data, by the location that the model gives. Pins must cover all of the files, or none."""
    compute_sha256: bool = True
    capture_placement: bool = False
    """Puts the nodes that each provider executed in the first run in the diagnostics."""

    def __setstate__(self, state: tuple[dict[str, object] | None, dict[str, object]]) -> None:
        """A pickle lacks the options that were added after it was made."""
        SessionOptions.__init__(self)
        for name, value in ((state[0] or {}) | state[1]).items():
            setattr(self, name, value)


@dataclass(slots=True, kw_only=True)
class RunOptions(OrtRunSettings):
    """The settings of one run. One object may serve many runs at once."""

    seed: int | None = None
    """With a seed, random operators repeat exactly."""
    require_finite: bool = False
    """Stops at the first node that makes a NaN or an infinity, and names it."""
    skip_padding: bool = False
    """As in `SessionOptions`, for this run."""
    row_lengths: Sequence[int] = ()
    """Without `skip_padding`: each row's length before the batch was padded. Masked positions past it are left out."""
    verbose: bool = False
    """Prints each node to standard error as it finishes."""
    events: list[NodeEvent] | None = None
    """If this is a list, an event for each node is appended to it."""
    deadline: float | None = None
    """The `time.monotonic()` at which the run ends with `Cancelled`."""

    _stop: StopSource = field(default_factory=StopSource, init=False, repr=False, compare=False)

    @property
    def terminate(self) -> bool:
        """Set it from any thread to end the runs that use these options with `Cancelled`."""
        return self._stop.stop_requested()

    @terminate.setter
    def terminate(self, stop: bool) -> None:
        if stop:
            self._stop.request_stop()
        elif self.terminate:
            self._stop = StopSource()
