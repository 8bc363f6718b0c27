"""Picks a session's provider from the caller's list, in any of the forms that ONNX Runtime takes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from whimbrel._errors import Error, InvalidArgument, ProviderUnavailable, RuntimeUnavailable
from whimbrel._options import SessionOptions

Settings = Mapping[Any, Any]
Providers = Sequence[str | tuple[str, Settings]]

CPU = "CPUExecutionProvider"
VULKAN = "VulkanExecutionProvider"
_SHORT_NAMES = {"cpu": CPU, "vulkan": VULKAN, "cuda": "CUDAExecutionProvider"}
ALL = list(_SHORT_NAMES.values())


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


def load_on_first_usable(
    load: Callable[[SessionOptions, str], None],
    options: SessionOptions,
    providers: Providers | None,
    provider_options: Sequence[Settings] | None,
) -> None:
    """Only a provider whose turn comes is looked for. If none is usable, the error is that of the first."""
    pairs = _as_pairs([providers] if isinstance(providers, str) else providers, provider_options) if providers else []
    refusals: list[Error] = []
    for name, settings in pairs or [(CPU, {})]:
        try:
            provider = _SHORT_NAMES.get(name, name)
            if provider not in ALL and pairs[len(refusals) + 1 :]:
                settings = {}  # Nothing here can judge them.
            if provider == VULKAN and len(pairs) > 1 and "allow_software" not in options.provider_options:
                settings = {"allow_software": 0, **settings}
            load(_with_settings(options, settings), provider)
        except (ProviderUnavailable, RuntimeUnavailable) as refusal:
            refusals.append(refusal)
            continue
        if skipped := ", ".join(skipped for skipped, _ in pairs[: len(refusals)]):
            warnings.warn(f"{skipped} cannot be used here, so the session runs on {name}: {refusals[0]}", stacklevel=3)
        return
    raise refusals[0]


def _with_settings(options: SessionOptions, settings: Settings) -> SessionOptions:
    if others := {str(key): value for key, value in settings.items() if key != "device_id"}:
        options = replace(options, provider_options=options.provider_options | others)
    if "device_id" not in settings:
        return options
    try:
        return replace(options, device_id=int(settings["device_id"]))
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"device_id is {settings['device_id']!r}, but must be an integer") from error
