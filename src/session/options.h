#pragma once

#include "whimbrel/session.h"

namespace whimbrel {

// The options with the automatic ones settled. Throws for one that cannot be honoured, and names it.
SessionOptions resolve(const SessionOptions& given);

}  // namespace whimbrel
