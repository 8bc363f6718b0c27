"""The CUDA bridge on the real onnxruntime-gpu wheel, as far as that goes without a GPU."""

import re
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import whimbrel
from commands import output_of
from graphs import assert_close, normal, single
from providers.cuda.test_cuda_bridge import BRIDGE, CUDA, LAYER, X, bridged
from small_models import BUILD, DIGITS

(FOLDER,) = BUILD.parent.glob("cuda-venv/lib/*/site-packages/onnxruntime/capi")


def test_pips_libraries_are_found_and_only_the_gpu_is_missed():
    script = f"""
import whimbrel
try:
    whimbrel.InferenceSession(r"{DIGITS}", providers=[("{CUDA}", {{"library": r"{FOLDER}"}})])
except whimbrel.ProviderUnavailable as cause:
    print(cause)
print(open("/proc/self/maps").read())
"""
    printed = output_of(sys.executable, "-c", script)
    mapped = set(re.findall(r"/\S+/lib(?:cublas|cublasLt|cudart|curand)\.so\S*", printed))
    assert len(mapped) == 4
    assert all(path.startswith(f"{FOLDER.parents[1]}/nvidia/") for path in mapped)
    assert re.search(r"libcuda\.so\.1: cannot open|libonnxruntime_providers_cuda\.so$", printed, re.MULTILINE)


def test_a_model_runs_on_the_wheels_cpu_provider():
    assert_close(
        bridged(provider=BRIDGE, library=FOLDER).run(None, X), whimbrel.run_model(LAYER.SerializeToString(), X)
    )


def test_a_wrong_shape_is_the_callers_fault():
    proto, feeds = single("Add", normal(3, 4), normal(3, 5))
    with pytest.raises(whimbrel.InvalidArgument, match=r"ONNX Runtime.*Add"):
        bridged(proto, library=FOLDER).run(None, feeds)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.int2, ml_dtypes.uint2])
def test_a_narrow_type_crosses_both_ways(dtype):
    values = np.array([1, 0, 1, 1]).astype(dtype)
    widening, feeds = single("Cast", values, to=onnx.TensorProto.FLOAT, opset=25)
    assert_close(bridged(widening, library=FOLDER).run(None, feeds), [values.astype(np.float32)], 0)
    code = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    narrowing, feeds = single("Cast", values.astype(np.float32), to=code, opset=25)
    (result,) = bridged(narrowing, library=FOLDER).run(None, feeds)
    assert (result.dtype, result.tolist()) == (values.dtype, values.tolist())
