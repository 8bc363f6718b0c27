#pragma once

#include <string>
#include <utility>

#include "model/constant.h"
#include "model/model_files.h"
#include "model/wire.h"

namespace whimbrel {

using NamedConstant = std::pair<std::string, ConstantPtr>;

// From a TensorProto among the model's bytes.
NamedConstant read_tensor(Bytes proto, ModelFiles& files, const Limits& limits);

// From a SparseTensorProto, as a dense tensor. `budget` is the bytes that such tensors may still take.
NamedConstant read_sparse_tensor(Bytes proto, ModelFiles& files, const Limits& limits, int64_t& budget);

}  // namespace whimbrel
