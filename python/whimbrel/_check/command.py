"""The arguments and the report of `whimbrel check`."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from whimbrel._check.comparison import OURS, THEIRS, Comparison, Findings, choose_feeds, timed
from whimbrel._check.inputs import Feeds, complete, read_inputs, read_shapes
from whimbrel._check.precisions import compare_precisions, describe_trades
from whimbrel._errors import Error
from whimbrel._options import SessionOptions
from whimbrel._session import InferenceSession

FAILED, MISUSED = 1, 2
STATUS = {"same": 0, "different": FAILED, "not compared": 3}
_LISTED = 8
"""A decoder has dozens of inputs and outputs for its cache."""


def _printable(text: str) -> str:
    """A model's names must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _complain(kind: str, message: str) -> None:
    print(f"whimbrel: {kind}: {_printable(message)}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain("usage", f"{message}; see --help")
        sys.exit(MISUSED)


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of at least 0")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser("whimbrel check", description="Compares a model's results and speed with ONNX Runtime's.")
    add = parser.add_argument
    add("model", type=Path, help="an ONNX file")
    add("-i", "--input", action="append", default=[], metavar="[NAME=]FILE", help="an input from a .npy or .npz file")
    add("-s", "--shape", action="append", default=[], metavar="[NAME=]1x128", help="the shape of a made-up input")
    add("-t", "--threads", type=int, default=0, help="for both engines (default: all cores)")
    add("--provider", default="CPUExecutionProvider", help="Whimbrel's provider; ONNX Runtime runs on the CPU")
    add("--tolerance", type=_amount, help="a share of each element's size (default: 1e-4 for float32)")
    add("--seconds", type=_amount, default=2, help="how long to time each engine (default: 2; 0 skips it)")
    add("--precision", choices=["bf16", "int8", "all"], help="compare this with Whimbrel's own float32 instead")
    add("--float-nodes", action="append", default=[], metavar="NAME", help="keep a node in float32 at any precision")
    add("--json", action="store_true", help="print JSON")
    return parser.parse_args(arguments)


def _feed_maker(arguments: argparse.Namespace, session: InferenceSession) -> Callable[[int], Feeds]:
    required = session.get_inputs()
    given = read_inputs(arguments.input, required, session.get_overridable_initializers())
    return partial(complete, given, read_shapes(arguments.shape, required), required)


def _report_precisions(arguments: argparse.Namespace) -> str:
    def load(precision: Any, float_nodes: Sequence[str]) -> InferenceSession:
        options = SessionOptions(
            intra_op_num_threads=arguments.threads,
            precision=precision,
            float_nodes=list(float_nodes),
            compute_sha256=False,
        )
        return InferenceSession(arguments.model, options, [arguments.provider])

    with load("fp32", []) as plain:
        feeds = choose_feeds(_feed_maker(arguments, plain), plain)
    precisions = ["bf16", "int8"] if arguments.precision == "all" else [arguments.precision]
    trades = compare_precisions(load, precisions, arguments.float_nodes, feeds, arguments.seconds)
    if arguments.json:
        # JSON has no infinity.
        text = json.dumps({name: asdict(trade) for name, trade in trades.items()})
        return json.dumps(json.loads(text, parse_constant=lambda _: None))
    advice = [] if arguments.input else ["", "The inputs are made up. Give real ones with --input to judge the error."]
    return "\n".join(map(_printable, [*describe_trades(trades), *advice]))


def _examine(arguments: argparse.Namespace) -> Findings:
    options = SessionOptions(intra_op_num_threads=arguments.threads)
    session, load_seconds = timed(lambda: InferenceSession(arguments.model, options, [arguments.provider]))
    make_feeds = _feed_maker(arguments, session)
    return Comparison(arguments.model, session, load_seconds, arguments.tolerance).run(make_feeds, arguments.seconds)


def _speedup(findings: Findings) -> float | None:
    seconds = findings.run_seconds
    return seconds[THEIRS] / seconds[OURS] if THEIRS in seconds else None


def _verdict_lines(findings: Findings) -> Iterator[str]:
    if findings.verdict == "not compared":
        yield f"Whimbrel runs the model, but the results were not compared: {findings.reason}"
        return
    against = f"ONNX Runtime {findings.reference_version}"
    yield f"The results {'match' if findings.verdict == 'same' else 'DIFFER from'} those of {against}."
    if divergence := findings.divergence:
        node = divergence.node
        cause = f"its output {divergence.value!r} differs" if divergence.value else "it differs only when it is fused"
        name = f" {node.name!r}" if node.name else ""
        yield f"The first node that diverges is #{node.position}{name} ({node.op_type}): {cause}."
    elif findings.verdict == "different":
        yield f"No node can be named: {findings.reason or 'the difference goes when values between nodes are kept'}"


def _lines(findings: Findings) -> Iterator[str]:
    # The outputs that are furthest over their allowance come first.
    outputs = sorted(findings.outputs.items(), key=lambda item: item[1].allowed - item[1].difference)
    for kind, rows in {
        "input": [f"{name}: {description}" for name, description in findings.inputs.items()],
        "output": [f"{name}: difference {each.difference:.2g}, allowed {each.allowed:.2g}" for name, each in outputs],
    }.items():
        yield from (f"{kind:<7}{row}" for row in rows[:_LISTED])
        if len(rows) > _LISTED:
            yield f"{'':<7}and {len(rows) - _LISTED} more"
    yield ""
    for engine, load in findings.load_seconds.items():
        run = findings.run_seconds.get(engine)
        yield f"{engine:<14}load {load * 1e3:8.1f} ms" + (f"    run {run * 1e3:10.3f} ms" if run else "")
    yield ""
    yield from _verdict_lines(findings)
    if batching := findings.batching:
        how = {"pad": "are padded", "stack": "of equal shapes are stacked", "apart": "run apart"}[batching.mode]
        yield f"In the batcher, requests {how}" + (f": {batching.reason}." if batching.reason else ".")
        if batching.agrees is not None:
            yield f"Their results {'match' if batching.agrees else 'DIFFER from'} those that they get alone."
    if speedup := _speedup(findings):
        yield f"Whimbrel runs it {speedup:.2f} times as fast."


def _as_json(findings: Findings) -> str:
    divergence = None
    if found := findings.divergence:
        node = found.node
        divergence = {"index": node.position, "name": node.name, "op_type": node.op_type, "value": found.value}
    outputs = {
        name: {"difference": each.difference if each.difference < math.inf else None, "allowed": each.allowed}
        for name, each in findings.outputs.items()
    }
    batching = findings.batching and vars(findings.batching)
    return json.dumps(
        vars(findings)
        | {"outputs": outputs, "divergence": divergence, "batching": batching, "speedup": _speedup(findings)}
    )


def check(command_line: Sequence[str]) -> int:
    """Gives the exit status."""
    arguments = _parse(command_line)
    try:
        if arguments.precision:
            print(_report_precisions(arguments))
            return 0
        findings = _examine(arguments)
    except Error as error:
        _complain(type(error).__name__, str(error))
        return FAILED
    print(_as_json(findings) if arguments.json else "\n".join(map(_printable, _lines(findings))))
    return FAILED if findings.batching and findings.batching.agrees is False else STATUS[findings.verdict]
