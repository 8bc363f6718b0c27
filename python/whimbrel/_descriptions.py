"""What the engine tells about a model and a run. native/descriptions.cpp fills the fields in this order."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class NodeArg:
    """An input, an output or a value between nodes."""

    name: str
    type: str
    """As ONNX spells it, such as "tensor(float)"."""
    shape: list[int | str | None]
    """A size, a name or None for each dimension. It is empty for a scalar, and where the rank is unknown."""
    _kind: str = field(repr=False)
    _element_type: int = field(repr=False)
    _key_type: int = field(repr=False)


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself."""

    ir_version: int
    producer_name: str
    producer_version: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    opsets: dict[str, int]
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class ModelInfo:
    """What `inspect_model` finds."""

    metadata: ModelMetadata
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    operator_counts: dict[str, int]
    unsupported: list[str]
    """Each operator that the engine lacks."""
    file_bytes: int
    """The model file and its external data together."""
    parameters: int
    values: list[NodeArg]
    """With `infer_shapes`: each node output of the main graph, in the file's order."""


@dataclass(frozen=True)
class NodeEvent:
    """One execution of one node of the optimised graph."""

    name: str
    op_type: str
    index: int
    """The node's position in its graph in the model file."""
    origins: list[str]
    """The names of the model's nodes that this one stands for."""
    owner_index: int
    """Inside a subgraph, the index of the node that owns it. Otherwise -1."""
    owner_attribute: str
    """Inside a subgraph, the attribute that holds it, such as "body"."""
    start_ns: int
    duration_ns: int
    input_shapes: list[list[int]]
    output_shapes: list[list[int]]
    input_bytes: int
    output_bytes: int
    flops: int
    provider: str
    """Where it ran. On a device, its time is that of recording the work."""
    loops: int = 0
    """Its parallel loops: those with more than one task."""
    tasks: int = 0
    """Of those loops together."""
    parallel_ns: int = 0
    """The part of `duration_ns` inside them."""
