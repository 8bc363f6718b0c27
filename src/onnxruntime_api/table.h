// The tables of functions that programs get.
#pragma once

#include <onnxruntime_c_api.h>

#include <string>

namespace whimbrel::ort {

// The same for every version, as entries are only ever appended. No slot is null, far past the last that is known.
const OrtApi& api_table();

// The names of the entries that only say that they are not implemented, a line each.
const std::string& unimplemented_entries();

}  // namespace whimbrel::ort
