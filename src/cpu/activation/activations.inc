// Every activation that a kernel can fuse, defined once. The enum, the vector kernels, the float64 form and Vulkan's
// shaders are all made from this list, so a formula must be valid as both C++ and GLSL.
//
//   ACTIVATION(name, formula of x, alpha and beta)
//
// A formula may use arithmetic, ?:, relu, clip, hard_sigmoid, sigmoid, tanh, gelu and gelu_tanh, and must keep a NaN.
// One that is listed as SLOW_ACTIVATION may use only products, sigmoid, gelu and gelu_tanh, and is computed on several
// vectors at once, to hide the latency of its exponential.
ACTIVATION(Relu, relu(x))
ACTIVATION(Clip, clip(x, alpha, beta))
ACTIVATION(LeakyRelu, x < 0 ? x * alpha : x)
SLOW_ACTIVATION(Sigmoid, sigmoid(x))
ACTIVATION(Tanh, tanh(x))
ACTIVATION(HardSigmoid, hard_sigmoid(x, alpha, beta))
ACTIVATION(HardSwish, x * hard_sigmoid(x, 1.0 / 6, 0.5))
SLOW_ACTIVATION(Silu, x * sigmoid(x * alpha))
SLOW_ACTIVATION(Gelu, gelu(x))
SLOW_ACTIVATION(GeluTanh, gelu_tanh(x))
#undef ACTIVATION
#undef SLOW_ACTIVATION
