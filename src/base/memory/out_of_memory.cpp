#include "base/memory/out_of_memory.h"

#include "whimbrel/error.h"

namespace whimbrel {
namespace {

// Made when the library loads, and never destroyed. Its copies share its message.
const Error* const kOutOfMemory = new Error(ErrorCode::OutOfMemory, "out of memory");

}  // namespace

void throw_out_of_memory() { throw Error(*kOutOfMemory); }

}  // namespace whimbrel
