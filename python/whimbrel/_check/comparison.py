"""Runs a model on both engines, and judges the outcome."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from whimbrel._check.batching import Batching, compare_batched
from whimbrel._check.difference import default_tolerance, difference, quantizes_activations
from whimbrel._check.divergence import Divergence, first_divergence
from whimbrel._check.inputs import Feeds
from whimbrel._check.reference import Reference
from whimbrel._check.wire import read_nodes
from whimbrel._errors import Error, InvalidArgument
from whimbrel._session import InferenceSession, inspect_model

OURS, THEIRS = "Whimbrel", "ONNX Runtime"
T = TypeVar("T")

_FREE_SIZES = (32, 1)
"""Tried in turn for a free dimension. Image models need room to stride, and some others take only a single step."""
_ROUNDS = 4


@dataclass
class Output:
    difference: float
    allowed: float


@dataclass
class Findings:
    verdict: Literal["same", "different", "not compared"] = "not compared"
    reason: str = ""
    """Why nothing was compared, or why no node is named."""
    reference_version: str | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, Output] = field(default_factory=dict)
    divergence: Divergence | None = None
    batching: Batching | None = None
    load_seconds: dict[str, float] = field(default_factory=dict)
    run_seconds: dict[str, float] = field(default_factory=dict)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def median_seconds(runs: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """The engines take turns, so that a change in the machine's load meets both."""
    samples: dict[str, list[float]] = {engine: [] for engine in runs}
    for _ in range(_ROUNDS):
        for engine, run in runs.items():
            end = time.perf_counter() + seconds / _ROUNDS
            while True:
                samples[engine].append(timed(run)[1])
                if time.perf_counter() >= end:
                    break
    return {engine: statistics.median(times) for engine, times in samples.items()}


def _runs_on(session: Any, feeds: Feeds) -> bool:
    try:
        session.run(None, feeds)
    except Exception:  # ONNX Runtime's classes have no other base in common.
        return False
    return True


def choose_feeds(make_feeds: Callable[[int], Feeds], ours: InferenceSession, reference: Any = None) -> Feeds:
    """The reference chooses, so that inputs on which only Whimbrel fails are not passed over."""
    for session in filter(None, [reference, ours]):
        for feeds in map(make_feeds, _FREE_SIZES):
            if _runs_on(session, feeds):
                return feeds
    feeds = make_feeds(_FREE_SIZES[0])
    try:
        ours.run(None, feeds)
    except InvalidArgument as error:
        raise InvalidArgument(f"{error}; give inputs that suit the model with --input or --shape") from error
    return feeds


def _describe(value: Any) -> str:
    return f"a sequence of {len(value)}" if isinstance(value, list) else f"{value.dtype}{list(value.shape)}"


class Comparison:
    def __init__(self, model: Path, session: InferenceSession, load_seconds: float, tolerance: float | None) -> None:
        self._model, self._ours, self._tolerance = model, session, tolerance
        self._names = [output.name for output in session.get_outputs()]
        self._quantized = quantizes_activations(inspect_model(model).operator_counts, model)
        self._findings = Findings(load_seconds={OURS: load_seconds})
        self._reference = Reference.find(model, session.intra_op_threads)
        self._theirs = self._load_reference()

    def run(self, make_feeds: Callable[[int], Feeds], seconds: float) -> Findings:
        """`make_feeds` takes the size for free dimensions. A failure of Whimbrel's is raised."""
        feeds = choose_feeds(make_feeds, self._ours, self._theirs)
        self._findings.inputs = {name: _describe(value) for name, value in feeds.items()}
        runs = {OURS: partial(self._ours.run, None, feeds)}
        ours = self._by_name(runs[OURS]())
        if self._theirs is not None:
            try:
                theirs = self._by_name(self._theirs.run(None, feeds))
            except Exception as error:
                self._findings.reason = f"ONNX Runtime cannot run it: {error}"
            else:
                runs[THEIRS] = partial(self._theirs.run, None, feeds)
                self._judge(feeds, ours, theirs)
        self._findings.batching = compare_batched(self._ours, feeds, self._tolerance_for)
        if seconds > 0:
            self._findings.run_seconds = median_seconds(runs, seconds)
        return self._findings

    def _load_reference(self) -> Any:
        if self._reference is None:
            self._findings.reason = "ONNX Runtime is not installed (pip install onnxruntime)"
            return None
        self._findings.reference_version = self._reference.version
        try:
            session, self._findings.load_seconds[THEIRS] = timed(self._reference.usual_session)
        except Exception as error:
            self._findings.reason = f"ONNX Runtime cannot load it: {error}"
            return None
        return session

    def _by_name(self, outputs: list[Any]) -> dict[str, Any]:
        return dict(zip(self._names, outputs, strict=True))

    def _tolerance_for(self, value: Any) -> float:
        return default_tolerance(value, self._quantized) if self._tolerance is None else self._tolerance

    def _judge(self, feeds: Feeds, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
        findings = self._findings
        findings.outputs = outputs = {
            name: Output(difference(ours[name], value), self._tolerance_for(value)) for name, value in theirs.items()
        }

        def agree() -> bool:
            return all(output.difference <= output.allowed for output in outputs.values())

        if agree():
            findings.verdict = "same"
            return
        again = self._by_name(self._theirs.run(None, feeds))
        if any(difference(again[name], theirs[name]) > output.allowed for name, output in outputs.items()):
            findings.reason = "the model draws random numbers, so ONNX Runtime's own runs differ"
            return
        findings.verdict = "different"
        try:
            self._allow_for_rounding(feeds, ours, theirs)
            if agree():
                findings.verdict = "same"
            else:
                findings.divergence = self._trace(feeds)
        except Error as error:
            findings.reason = f"Whimbrel cannot give the values between nodes: {error}"
        except Exception as error:
            findings.reason = f"ONNX Runtime cannot give the values between nodes: {error}"

    def _allow_for_rounding(self, feeds: Feeds, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
        """Some models, quantized ones above all, magnify rounding. The reference's gap to itself shows how much."""
        assert self._reference is not None
        plain = self._by_name(self._reference.plain_session().run(None, feeds))
        for name, output in self._findings.outputs.items():
            output.difference = min(output.difference, difference(ours[name], plain[name]))
            spread = difference(plain[name], theirs[name])
            if self._tolerance is None and spread < float("inf"):
                output.allowed += spread

    def _trace(self, feeds: Feeds) -> Divergence | None:
        assert self._reference is not None
        nodes = read_nodes(self._model.read_bytes())
        inner = [name for node in nodes for name in node.outputs if name not in self._names]
        names = [*self._names, *inner]
        expected = dict(zip(names, self._reference.plain_session(inner).run(names, feeds), strict=True))
        wrong = {name: output for name, output in self._findings.outputs.items() if output.difference > output.allowed}

        def run(wanted: list[str]) -> dict[str, Any]:
            return dict(zip(wanted, self._ours.run(wanted, feeds), strict=True))

        def differs(name: str, value: Any) -> bool:
            allowed = wrong[name].allowed if name in wrong else self._tolerance_for(expected[name])
            return difference(value, expected[name]) > allowed

        return first_divergence(nodes, list(wrong), run, differs)
