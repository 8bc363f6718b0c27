"""Sends sessions to other processes. A pickle says how to load the model, and holds no packed weights."""

import copyreg
from pathlib import Path
from typing import Any

from whimbrel._errors import Closed, IntegrityError
from whimbrel._native import Limits


def _restore_limits(fields: dict[str, int]) -> Limits:
    return Limits(**fields)


def _reduce_limits(limits: Limits) -> tuple[Any, ...]:
    return _restore_limits, ({name: getattr(limits, name) for name in dir(limits) if name.startswith("max_")},)


copyreg.pickle(Limits, _reduce_limits)


def _digest(session: Any) -> str | None:
    digest: str | None = session.diagnostics()["model"]["sha256"]
    return digest


def _restore(cls: Any, source: Path | bytes, options: Any, providers: list[str], digest: str | None) -> Any:
    session = cls(source, options, providers)
    if (found := _digest(session)) != digest:
        raise IntegrityError(f"{source!s}: its SHA-256 is {found}, but the session that was pickled had {digest}")
    return session


def reduce_session(session: Any, source: Path | bytes) -> tuple[Any, ...]:
    """A session from a file travels as its path, and the other side must find the same bytes there."""
    if session.closed:
        raise Closed("a closed session cannot be pickled")
    return _restore, (type(session), source, session.get_session_options(), session.get_providers(), _digest(session))
