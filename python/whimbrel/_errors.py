"""One class for each of the engine's error codes. The binding finds them by name."""


class Error(Exception):
    """The base of every error that Whimbrel raises."""


class InvalidModel(Error):
    """The file is missing, is not ONNX, or breaks a rule of ONNX."""


class InvalidArgument(Error, ValueError):
    """An input or an option is wrong."""


class UnsupportedOperator(Error):
    """The run needs an operator, or a type of one, that the engine lacks."""


class LimitExceeded(Error):
    """One of the session's limits would be passed."""


class IntegrityError(Error):
    """The model's bytes are not the expected ones."""


class ProviderUnavailable(Error):
    """The execution provider that was asked for cannot be used."""


class RuntimeUnavailable(Error):
    """A library is missing or has another version."""


class DeviceError(Error):
    """A device failed."""


class OutOfMemory(Error, MemoryError):
    """An allocation failed."""


class Cancelled(Error):
    """The run was stopped."""


class Interrupted(Cancelled, KeyboardInterrupt):
    """Ctrl-C ended a run. A handler for either of its bases catches it."""


class Closed(Error):
    """The session has been closed."""


class QueueFull(Error):
    """A queue has no room for the request."""


class Internal(Error):
    """A fault in the engine."""


for _class in (Error, *Error.__subclasses__()):
    _class.__module__ = "whimbrel"
