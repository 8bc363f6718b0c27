#pragma once

#include "model/files/model_files.h"
#include "model/onnx/model.h"

namespace whimbrel {

// Parses a ModelProto. Large weights stay in the files' bytes. Errors do not name the model's path.
Model read_model(ModelFiles& files);

// Parses a file that is one TensorProto.
Tensor read_lone_tensor(ModelFiles& files);

}  // namespace whimbrel
