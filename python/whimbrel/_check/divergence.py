"""Finds the node at which the two engines part."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from whimbrel._check.wire import Node

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Divergence:
    node: Node
    value: str | None
    """Its output that differs. None where the node is right by itself, and wrong only once it is fused."""


def first_divergence(
    nodes: Sequence[Node],
    outputs: Sequence[str],
    run: Callable[[list[str]], Values],
    differs: Callable[[str, Any], bool],
) -> Divergence | None:
    """`run` computes the named values on Whimbrel, and `differs` holds one of them against the reference."""

    def run_keeping(kept: Sequence[Node]) -> Values:
        return run(list(dict.fromkeys([*outputs, *(name for node in kept for name in node.outputs)])))

    def outputs_differ(values: Values) -> bool:
        return any(differs(name, values[name]) for name in outputs)

    values = run_keeping(nodes)
    if outputs_differ(values):
        wrong = (Divergence(node, name) for node in nodes for name in node.outputs if differs(name, values[name]))
        return next(wrong, None)

    # No pass fuses away a value that is asked for, and with all of them asked for the fault has gone. So it lies in the
    # shortest run of leading nodes that brings it back when they are left to the passes.
    count = bisect.bisect_left(range(len(nodes) + 1), True, lo=1, key=lambda n: outputs_differ(run_keeping(nodes[n:])))
    return Divergence(nodes[count - 1], None) if count <= len(nodes) else None
