"""ONNX Runtime's exception classes. Each catches at least the failures for which ONNX Runtime raises it."""

from whimbrel import _errors

Fail = RuntimeException = _errors.Error
InvalidArgument = _errors.InvalidArgument
InvalidGraph = InvalidProtobuf = _errors.InvalidModel
NotImplemented = _errors.UnsupportedOperator
EPFail = DeviceReset = _errors.DeviceError
EngineError = _errors.Internal
ModelLoadCanceled = _errors.Cancelled


class NoSuchFile(_errors.InvalidModel):
    """There is no file at the model's path."""


class NotFound(_errors.Error):
    """Never raised, as is true of its other names."""


NoModel = ModelLoaded = ModelRequiresCompilation = NotFound
