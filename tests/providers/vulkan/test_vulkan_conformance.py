"""The standard's own cases on Vulkan."""

import onnx
import pytest

from conformance.cases import load_cases
from conformance.test_onnx_backend import KNOWN_FAILURES, assert_matches
from on_vulkan import VULKAN, keep_context, on_vulkan, run_watched, validated  # noqa: F401

KERNELS = """
    Abs Add And Atan AveragePool BatchNormalization BitwiseAnd BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Concat
    Conv ConvInteger ConvTranspose Cos CumSum DequantizeLinear Div DynamicQuantizeLinear Elu Equal Erf Exp Expand Expm1
    Floor Gather Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GroupNormalization HardSigmoid
    HardSwish InstanceNormalization IsNaN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpPool
    MatMul MatMulInteger Max MaxPool Mean Min Mish Mul Neg Not Or PRelu Pad Pow QLinearConv QLinearMatMul QuantizeLinear
    RMSNormalization Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare Relu Resize Round Selu Sigmoid Sign Sin Slice Softmax Softplus Softsign Split Sqrt Sub Sum
    Swish Tan Tanh Tile Transpose Upsample Where Xor Attention RotaryEmbedding STFT
""".split()  # noqa: SIM905


def cases_by_operator():
    """Those of one node. `make test-full` runs all the others too."""
    found = {name: [] for name in KERNELS}
    for case in load_cases():
        nodes = onnx.load_from_string(case.model).graph.node
        if len(nodes) == 1 and nodes[0].op_type in found and case.name not in KNOWN_FAILURES:
            found[nodes[0].op_type].append(case)
    return found


def check(case):
    """Whether any of it ran on the device."""
    proto = onnx.load_from_string(case.model)
    session = on_vulkan(proto)
    keep_context(session)
    used = False
    for inputs, expected in case.data_sets:
        feeds = {declared.name: value for declared, value in zip(session.get_inputs(), inputs, strict=True)}
        actual, events = run_watched(session, feeds)
        assert_matches(actual, expected, case)
        used |= any(event.provider == VULKAN for event in events)
    return used


CASES = cases_by_operator()


@pytest.mark.parametrize("operator", KERNELS)
def test_every_case_passes_and_the_kernel_is_used(operator):
    used = []
    for case in CASES[operator]:
        try:
            used.append(check(case))
        except Exception as error:
            raise AssertionError(case.name) from error
    assert any(used) or operator.startswith("Cast")  # The standard casts only from or to types that stay on the CPU.
