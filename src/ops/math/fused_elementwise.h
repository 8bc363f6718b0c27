#pragma once

#include <vector>

#include "cpu/chain/chain.h"
#include "model/graph/attribute.h"

namespace whimbrel {

// What a whimbrel.Elementwise node has parsed.
struct ChainSpec {
  std::vector<cpu::ChainStep> steps;
};

// How a whimbrel.Elementwise node spells its steps.
std::vector<Attribute> chain_attributes(const std::vector<cpu::ChainStep>& steps);

}  // namespace whimbrel
