"""`enable_profiling`: the engine's events, in the layout that tools for ONNX Runtime's profiles read."""

import copy
import itertools
import json
import os
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from whimbrel._descriptions import NodeEvent
from whimbrel._options import RunOptions
from whimbrel._ort.seeding import NativeRun

MAX_EVENTS = 1_000_000
"""A profile that is never ended must not grow without bound."""


class Profile:
    """Any threads may record at once."""

    def __init__(self, prefix: str, provider: str) -> None:
        self.start_time_ns = time.time_ns()
        self._origin_ns = time.perf_counter_ns()
        self._stem = f"{prefix}_{datetime.now().strftime('%Y-%m-%d_%H-%M-%S_%f')[:-3]}"
        self._folder = Path.cwd()
        self._provider = provider
        self._lock = threading.Lock()
        self._entries: list[dict[str, Any]] | None = []

    def recording(self, run: NativeRun) -> NativeRun:
        def run_recorded(*arguments: Any) -> Any:
            if self._entries is None:
                return run(*arguments)
            options = copy.copy(arguments[-1]) or RunOptions()
            callers_events, options.events = options.events, []
            start_ns = time.perf_counter_ns()
            try:
                return run(*arguments[:-1], options)
            finally:
                self._record(start_ns, options.events)
                if callers_events is not None:
                    callers_events.extend(options.events)

        return run_recorded

    def end(self) -> str:
        """Writes the file and gives its name, or "" if that has been done."""
        with self._lock:
            if self._entries is None:
                return ""
            # Sessions that are made within a millisecond have the same stem.
            for suffix in itertools.chain([""], (f"_{number}" for number in itertools.count(2))):
                name = f"{self._stem}{suffix}.json"
                try:
                    with (self._folder / name).open("x") as file:
                        json.dump(self._entries, file)
                except FileExistsError:
                    continue
                self._entries = None
                break
            return name

    def _record(self, start_ns: int, events: list[NodeEvent]) -> None:
        whole = self._entry("Session", "model_run", start_ns, time.perf_counter_ns() - start_ns, {})
        nodes = [self._node_entry(event, start_ns) for event in events]
        with self._lock:
            if self._entries is not None and len(self._entries) < MAX_EVENTS:
                self._entries += [*nodes, whole]

    def _node_entry(self, event: NodeEvent, run_start_ns: int) -> dict[str, Any]:
        details = {
            "op_name": event.op_type,
            "provider": self._provider,
            "node_index": str(event.index),
            "activation_size": str(event.input_bytes),
            "output_size": str(event.output_bytes),
            "input_shapes": event.input_shapes,
            "output_shapes": event.output_shapes,
            "origins": event.origins,
        }
        name = f"{event.name or f'{event.op_type}_{event.index}'}_kernel_time"
        return self._entry("Node", name, run_start_ns + event.start_ns, event.duration_ns, details)

    def _entry(self, kind: str, name: str, start_ns: int, duration_ns: int, details: dict[str, Any]) -> dict[str, Any]:
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        span = {"ph": "X", "ts": (start_ns - self._origin_ns) // 1000, "dur": duration_ns // 1000}
        return {"cat": kind, "name": name, **place, **span, "args": details}
