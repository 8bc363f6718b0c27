"""Rows from PyTorch modules."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.zoo.model import Model
from bench.zoo.row import Arrays, Row, calls

LAST_TORCHSCRIPT_OPSET = 17
"""Later opsets go through the dynamo exporter."""


def noise(*shape: int) -> Callable[[], Arrays]:
    return lambda: {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


def _settle(module: Any, inputs: Sequence[Any]) -> None:
    """Gives batch normalisations the statistics of the example, so that values neither vanish nor explode."""
    import torch

    norms = [layer for layer in module.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train()
        norm.momentum = 1.0
    if norms:
        with torch.no_grad():
            module(*(torch.cat([tensor, tensor.flip(-1)]) for tensor in inputs))
    for norm in norms:
        norm.running_var += 0.1
    module.eval()


def exported(
    name: str,
    build: Callable[[], Any],
    feeds: Callable[[], Arrays],
    opset: int,
    *,
    forward: Callable[..., Any] = lambda model, *inputs: model(*inputs),
    free_axes: Sequence[str] = (),
) -> Model:
    """`forward(model, *inputs)` gives the outputs, and `free_axes` names the leading axes of every input."""

    def write(target: Path) -> None:
        import torch

        torch.manual_seed(0)
        inputs = {key: torch.from_numpy(array) for key, array in feeds().items()}
        wrapper: Any = torch.nn.Module()
        wrapper.model = build()
        wrapper.forward = lambda *tensors: forward(wrapper.model, *tensors)
        _settle(wrapper.eval(), list(inputs.values()))
        axes = {key: dict(enumerate(free_axes)) for key in inputs}
        options: dict[str, Any] = {"dynamo": opset > LAST_TORCHSCRIPT_OPSET, "opset_version": opset, "verbose": False}
        if free_axes:
            options |= {"dynamic_shapes": (tuple(axes.values()),)} if options["dynamo"] else {"dynamic_axes": axes}
        with torch.no_grad():
            torch.onnx.export(wrapper, tuple(inputs.values()), target, input_names=list(inputs), **options)

    return Model(f"wide-{name}", write)


def row(model: Model, label: str, feeds: Callable[[], Arrays], *, held_out: bool = False, **changes: Any) -> Row:
    plain = calls(model, label, lambda: [feeds()])
    return replace(plain, name=plain.name.removeprefix("wide-"), held_out=held_out, **changes)


def module_row(
    name: str, build: Callable[[], Any], shape: Sequence[int], opset: int, *, held_out: bool = False, **options: Any
) -> Row:
    """A module with one input of floats."""
    model = exported(name, build, noise(*shape), opset, **options)
    return row(model, f"opset{opset}", noise(*shape), held_out=held_out)


def from_config(model_type: str, auto_class: str = "AutoModel", **settings: Any) -> Callable[[], Any]:
    """A `transformers` model with random weights."""

    def build() -> Any:
        import transformers

        return getattr(transformers, auto_class).from_config(transformers.AutoConfig.for_model(model_type, **settings))

    return build
