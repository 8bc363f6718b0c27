#pragma once

#include "model/onnx/wire.h"
#include "whimbrel/value_info.h"

namespace whimbrel {

// From a TypeProto; the name stays empty.
ValueInfo read_type(Message message);

// From a ValueInfoProto.
ValueInfo read_value_info(Message message);

}  // namespace whimbrel
