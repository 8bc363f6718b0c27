"""Sends sessions to other processes. A pickle says how to load the model, and holds no packed weights."""

import copyreg
from dataclasses import replace
from pathlib import Path
from typing import Any

from whimbrel._errors import Closed, IntegrityError
from whimbrel._native import Limits


def _restore_limits(fields: dict[str, int]) -> Limits:
    return Limits(**fields)


def _reduce_limits(limits: Limits) -> tuple[Any, ...]:
    return _restore_limits, ({name: getattr(limits, name) for name in dir(limits) if name.startswith("max_")},)


copyreg.pickle(Limits, _reduce_limits)


def _restore(cls: Any, source: Path | bytes, options: Any, providers: list[str], pins: Any) -> Any:
    """`pins` is what `digests()` gave. A pickle of version 0.1 has the digest of the graph's file alone, or None."""
    if not isinstance(pins, dict):
        pins = {"expected_sha256": pins or options.expected_sha256}
        if options.expected_external_sha256:
            pins["expected_external_sha256"] = options.expected_external_sha256
        options = replace(options, expected_sha256=None, expected_external_sha256={})
    session = cls(source, options, providers)
    found = session.digests()
    for name, pinned in pins.items():
        if pinned is not None and found[name] != (pinned.lower() if isinstance(pinned, str) else _lowered(pinned)):
            what = "its SHA-256" if name == "expected_sha256" else "the SHA-256 of its external data"
            where = source if isinstance(source, Path) else "the model"
            raise IntegrityError(f"{where}: {what} is {found[name]}, but the session that was pickled had {pinned}")
    return session


def _lowered(pins: dict[str, str]) -> dict[str, str]:
    return {location: digest.lower() for location, digest in pins.items()}


def reduce_session(session: Any, source: Path | bytes) -> tuple[Any, ...]:
    """A session from a file travels as its path, and the other side must find the same bytes in all of its files."""
    if session.closed:
        raise Closed("a closed session cannot be pickled")
    return _restore, (type(session), source, session.get_session_options(), session.get_providers(), session.digests())
