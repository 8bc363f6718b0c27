"""Prints docs/operators.md from the engine's operator table. It needs `make build`."""

import subprocess
import textwrap
from collections import defaultdict
from pathlib import Path

import onnx

ROOT = Path(__file__).resolve().parents[1]
PRIVATE_DOMAIN = "whimbrel"

INTRODUCTION = f"""\
# Operators

<!-- Generated: python scripts/write_operators.py > docs/operators.md -->

The engine reads opsets up to {onnx.defs.onnx_opset_version()}. Each number below is an opset from which a form of the \
operator holds, until the next. `whimbrel inspect MODEL` lists what a model needs and the engine lacks, and a \
[custom kernel](extending.md) can supply it. The cases of ONNX's backend tests that fail are in \
`tests/conformance/known_failures.txt`, with their reasons.

Operators take every element type that the standard gives them. Float16 and bfloat16 are computed in float32."""


def read_table() -> dict[str, dict[str, list[str]]]:
    program = ROOT / "build/release/tests/operator_table"
    table: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for line in subprocess.run([program], capture_output=True, text=True, check=True).stdout.splitlines():
        name, *opsets = line.split()
        domain, _, op_type = name.rpartition(".")
        table[domain][op_type] = opsets
    table.pop(PRIVATE_DOMAIN)
    return table


def page() -> str:
    table = read_table()
    lacking = {
        f"{schema.domain}.{schema.name}".lstrip(".")
        for schema in onnx.defs.get_all_schemas()
        if schema.name not in table.get(schema.domain, ())
    }
    parts = [INTRODUCTION, f"Of the standard's operators it lacks {', '.join(sorted(lacking))}."]
    for domain, operators in sorted(table.items()):
        entries = (f"{name}({','.join(opsets)})" for name, opsets in sorted(operators.items()))
        parts += [f"## {domain or 'ai.onnx'}", ", ".join(entries)]
    paragraphs = "\n\n".join(parts).split("\n\n")
    return "\n\n".join(textwrap.fill(text, 120, break_on_hyphens=False) for text in paragraphs) + "\n"


if __name__ == "__main__":
    print(page(), end="")
