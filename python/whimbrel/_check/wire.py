"""The little of ONNX's wire format that tracing a mismatch takes, so that it needs no `onnx` package."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

_MODEL_GRAPH = 7
_GRAPH_NODE, _GRAPH_OUTPUT = 1, 12
_NODE_OUTPUT, _NODE_NAME, _NODE_OP_TYPE = 2, 3, 4
_VALUE_NAME = 1
_VARINT, _FIXED64, _DELIMITED = 0, 1, 2


class Node(NamedTuple):
    position: int
    name: str
    op_type: str
    outputs: list[str]


def _read_varint(message: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while message[at] & 0x80:
        value, shift, at = value | (message[at] & 0x7F) << shift, shift + 7, at + 1
    return value | message[at] << shift, at + 1


def _fields(message: memoryview, number: int) -> Iterator[memoryview]:
    """The strings or messages with that number. Both engines have loaded the model, so it is well formed."""
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        if tag & 7 == _DELIMITED:
            size, at = _read_varint(message, at)
            if tag >> 3 == number:
                yield message[at : at + size]
            at += size
        elif tag & 7 == _VARINT:
            _, at = _read_varint(message, at)
        else:
            at += 8 if tag & 7 == _FIXED64 else 4


def _texts(message: memoryview, number: int) -> list[str]:
    return [str(field, "utf-8", "surrogateescape") for field in _fields(message, number) if len(field)]


def _field(number: int, content: bytes) -> bytes:
    header, size = bytearray([number << 3 | _DELIMITED]), len(content)
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes(header) + bytes([size]) + content


def read_nodes(model: bytes) -> list[Node]:
    """Those of the main graph, in the file's order."""
    messages = [node for graph in _fields(memoryview(model), _MODEL_GRAPH) for node in _fields(graph, _GRAPH_NODE)]
    return [
        Node(
            position,
            "".join(_texts(node, _NODE_NAME)),
            "".join(_texts(node, _NODE_OP_TYPE)),
            _texts(node, _NODE_OUTPUT),
        )
        for position, node in enumerate(messages)
    ]


def with_outputs(model: bytes, names: Iterable[str]) -> bytes:
    """A reader merges a second graph into the first, so outputs can be added at the end of the file."""
    values = (_field(_VALUE_NAME, name.encode("utf-8", "surrogateescape")) for name in names)
    return model + _field(_MODEL_GRAPH, b"".join(_field(_GRAPH_OUTPUT, value) for value in values))
