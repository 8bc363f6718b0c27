#pragma once

#include "model/files/file_image.h"

namespace whimbrel {

// Brings in all of a model's file that its reader looks at, which leaves out the raw data of large tensors.
void fetch_structure(FileImage& image);

}  // namespace whimbrel
