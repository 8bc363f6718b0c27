"""Fetches text models from Hugging Face's hub."""

import re
from pathlib import Path

from whimbrel._errors import InvalidModel


def is_hub_name(text: str) -> bool:
    """Such as "Xenova/all-MiniLM-L6-v2". A file or folder of that name comes first."""
    is_shaped_so = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) and not text.lower().endswith(".onnx")
    return bool(is_shaped_so) and not Path(text).exists()


def download(name: str, onnx_file: str = "") -> Path:
    """The folder in the hub's cache. Of the weights it gets only the one ONNX file, and those of dense layers."""
    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Path:
        try:
            return Path(snapshot_download(name, allow_patterns=list(patterns)))
        except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
            cause = str(error).strip().partition("\n")[0]
            raise InvalidModel(f"{name}: there is no such folder, and the hub does not give it: {cause}") from error

    file = onnx_file or "model.onnx"
    # The star takes in its external data.
    folder = fetch("*.json", "*_Dense/model.safetensors", f"{file}*", f"onnx/{file}*")
    if not (folder / file).exists() and not (folder / "onnx" / file).exists():
        raise InvalidModel(
            f"{name} has no {file} on the hub; name another of its ONNX files with onnx_file (--onnx-file), or export"
            f" one with `optimum-cli export onnx --model {name} NEW_FOLDER`"
        )
    return folder
