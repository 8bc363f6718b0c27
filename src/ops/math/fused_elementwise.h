#pragma once

#include <vector>

#include "cpu/vector/chain.h"
#include "model/attribute.h"

namespace whimbrel {

// How a whimbrel.Elementwise node spells its steps.
std::vector<Attribute> chain_attributes(const std::vector<cpu::ChainStep>& steps);

}  // namespace whimbrel
