"""A model file of the zoo, and the ways to obtain one."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Source = Callable[[Path], None]
"""Writes a model to the given path, and any external data beside it."""


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "whimbrel"
    return Path(os.environ.get("WHIMBREL_CACHE") or default)


@dataclass(frozen=True)
class Model:
    name: str
    source: Source
    file: str = "model.onnx"

    @property
    def path(self) -> Path:
        return cache_folder() / self.name / self.file

    def fetch(self) -> Path:
        """Makes the file unless the cache has it. Its folder appears whole or not at all."""
        if not self.path.exists():
            print(f"preparing {self.name} in {self.path.parent}", file=sys.stderr, flush=True)
            cache_folder().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=cache_folder()) as scratch:
                folder = Path(scratch) / self.name
                folder.mkdir()
                self.source(folder / self.path.name)
                folder.rename(self.path.parent)
        return self.path


def published(repository: str, file: str) -> Source:
    """An ONNX file as it stands on the Hugging Face hub."""

    def download(target: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), target)

    return download


def exported(
    build: Callable[[], Any],
    example: Callable[[], Mapping[str, Any]],
    *,
    outputs: Sequence[str],
    dynamic: Mapping[int, str] | Callable[[str], Mapping[int, str]],
    exporter: Literal["dynamo", "torchscript"],
) -> Source:
    """The PyTorch module from `build`, exported with that exporter's defaults.

    `example` gives NumPy inputs by the names of the module's arguments, and `dynamic` names their free axes: the same
    for all, or by the input's name.
    """

    def export(target: Path) -> None:
        import torch

        torch.manual_seed(0)
        inputs = {name: torch.from_numpy(array) for name, array in example().items()}
        wrapper: Any = torch.nn.Module()
        wrapper.model = build()

        def forward(*tensors: Any) -> tuple[Any, ...]:
            result = wrapper.model(**dict(zip(inputs, tensors, strict=True)))
            return tuple(result[name] for name in outputs) if isinstance(result, Mapping) else (result,)

        wrapper.forward = forward
        axes = {name: dict(dynamic(name) if callable(dynamic) else dynamic) for name in inputs}
        options: dict[str, Any]
        if exporter == "dynamo":
            options = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),)}
        else:
            options = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
        arguments = tuple(inputs.values())
        torch.onnx.export(wrapper.eval(), arguments, target, input_names=list(inputs), output_names=outputs, **options)

    return export


def pretrained(auto_class: str, repository: str) -> Callable[[], Any]:
    """A `transformers` model with its published weights."""

    def load() -> Any:
        import transformers

        return getattr(transformers, auto_class).from_pretrained(repository)

    return load
