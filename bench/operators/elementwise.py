"""Element-wise operators, casts and reductions."""

import numpy as np
import onnx

from bench.operators.case import TYPES, Input, cases, constant, data, ints, weights

UNARY = """
    Abs Acos Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf
    IsNaN LeakyRelu Mish Neg Not Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh
    ThresholdedRelu Identity Dropout ms.Gelu ms.FastGelu ms.QuickGelu
"""
BINARY = """
    Add Sub Mul Div Min Max Mean Sum Pow PRelu Mod And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Less LessOrEqual
    Greater GreaterOrEqual
"""
REDUCTIONS = """
    ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum
    ReduceLogSumExp
"""
BROADCASTS = {
    "same shape": ((512, 512), (512, 512)),
    "scalar": ((512, 512), ()),
    "outer": ((512, 1), (1, 512)),
    "three channels": ((1, 300, 300, 3), (3,)),
}
AXES = {
    "last": ((512, 512), 1),
    "first": ((512, 512), 0),
    "middle": ((16, 128, 128), 1),
    "last of 4": ((65536, 4), 1),
    "first of 4 columns": ((65536, 4), 0),
}
SQUARE = data(512, 512)


def positive(*shape: int) -> Input:
    return data(*shape, low=0.5, high=1.5)


CASES = [
    *cases(UNARY, "256K", SQUARE),
    *cases("Acosh Log Reciprocal Sqrt", "256K", data(512, 512, low=1, high=100)),
    *cases("Swish", "256K", SQUARE, opset=24),
    *cases("Expm1 Log1p", "256K", SQUARE, opset=29),
    *cases("SwiGLU GeGLU", "256K", SQUARE, SQUARE, opset=29),
    *cases("Gelu", "tanh", SQUARE, approximate="tanh"),
    *cases("Clip", "256K", SQUARE, constant(0), constant(6)),
    *cases("ms.BiasGelu", "256K", SQUARE, weights(512)),
    *(one for label, (a, b) in BROADCASTS.items() for one in cases(BINARY, label, positive(*a), positive(*b))),
    *cases("Pow", "square", SQUARE, constant(2)),
    *cases("Pow", "constant", positive(512, 512), constant(1.5)),
    *cases("Mod", "fmod", positive(512, 512), constant(7), fmod=1),
    *cases("BitShift", "scalar", SQUARE, constant(3), direction="RIGHT"),
    *cases("Where", "same shape", data(512, 512, dtype="bool"), SQUARE, SQUARE),
    *cases("Where", "mask", data(1, 1, 256, dtype="bool"), data(4, 256, 256), constant(0)),
    *(
        one
        for name in TYPES
        for one in cases(
            "Cast", f"to {name}", data(512, 512, low=0), to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))
        )
    ),
    *cases("CastLike", "to float32", SQUARE, constant(0, "float32")),
    *cases("BitCast", "to int32", data(512, 512, dtype="float32"), to=onnx.TensorProto.INT32, opset=26),
    *cases(REDUCTIONS, "all", data(512, 512, low=0.999, high=1.001)),
    *(
        one
        for label, (shape, axis) in AXES.items()
        for one in (
            *cases(REDUCTIONS, label, data(*shape, low=0.99, high=1.01), ints(axis)),
            *cases("ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization", label, data(*shape), axis=axis),
            *cases("CumSum", label, data(*shape), constant(axis, "int64")),
        )
    ),
    *cases("CumProd LogCumSumExp", "last", data(512, 512, low=0.99, high=1.01), constant(1, "int64"), opset=29),
    *cases("CumProd", "first", data(512, 512, low=0.99, high=1.01), constant(0, "int64"), opset=26),
    *cases("Bernoulli RandomNormalLike RandomUniformLike", "256K", data(512, 512, low=0), opset=21),
    *cases("RandomNormal RandomUniform", "256K", shape=[512, 512], opset=21),
    *cases("Multinomial", "a vocabulary", data(8, 32000), opset=21),
]
