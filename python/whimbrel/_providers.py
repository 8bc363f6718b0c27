"""Picks a session's provider from the caller's list, in any of the forms that ONNX Runtime takes."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from whimbrel import _native
from whimbrel._errors import InvalidArgument
from whimbrel._options import SessionOptions

Settings = Mapping[Any, Any]
Providers = Sequence[str | tuple[str, Settings]]

CPU = "CPUExecutionProvider"


def _as_pairs(providers: Providers, provider_options: Sequence[Settings] | None) -> list[tuple[str, Settings]]:
    """A provider's settings come with its name, or in a parallel list."""
    if provider_options and len(provider_options) != len(providers):
        raise InvalidArgument(f"there are {len(providers)} providers, but {len(provider_options)} provider_options")
    pairs = []
    for provider, parallel in zip(providers, provider_options or [{}] * len(providers), strict=True):
        match (provider, parallel) if isinstance(provider, str) else provider:
            case [str() as name, Mapping() as settings]:
                pairs.append((name, settings))
            case other:
                raise InvalidArgument(f"a provider is a name, with or without a dict of options, not {other!r}")
    return pairs


def choose_provider(providers: Providers | None, provider_options: Sequence[Settings] | None) -> tuple[str, Settings]:
    """The first that is usable. Failing that it is the first of all, for the engine to refuse with its reason."""
    if not providers:
        return CPU, {}
    pairs = _as_pairs([providers] if isinstance(providers, str) else providers, provider_options)
    usable = (at for at, (name, _) in enumerate(pairs) if name == CPU or name in _native.available_providers())
    chosen = next(usable, 0)
    if skipped := ", ".join(name for name, _ in pairs[:chosen]):
        warnings.warn(f"{skipped} cannot be used here, so the session runs on {pairs[chosen][0]}", stacklevel=3)
    return pairs[chosen]


def with_settings(options: SessionOptions, settings: Settings) -> SessionOptions:
    """Of a provider's settings, only the device has an effect."""
    if "device_id" not in settings:
        return options
    try:
        return replace(options, device_id=int(settings["device_id"]))
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"device_id is {settings['device_id']!r}, but must be an integer") from error
