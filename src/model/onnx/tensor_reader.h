#pragma once

#include <string>
#include <utility>

#include "model/files/model_files.h"
#include "model/graph/constant.h"
#include "model/onnx/wire.h"

namespace whimbrel {

using NamedConstant = std::pair<std::string, ConstantPtr>;

// From a TensorProto among the model's bytes. For metadata only, the constant is no tensor at all.
NamedConstant read_tensor(Bytes proto, ModelFiles& files);

// The same for one of the main graph, which SessionOptions::initializers may replace.
NamedConstant read_initializer(Bytes proto, ModelFiles& files);

// From a SparseTensorProto, as a dense tensor. `budget` is the bytes that such tensors may still take.
NamedConstant read_sparse_tensor(Bytes proto, ModelFiles& files, int64_t& budget);

}  // namespace whimbrel
