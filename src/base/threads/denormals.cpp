#include "base/threads/denormals.h"

#include <utility>

namespace whimbrel {
namespace {

thread_local Denormals wanted_here = Denormals::KernelDecides;

}  // namespace

Denormals denormals_wanted() { return wanted_here; }

DenormalScope::DenormalScope(Denormals wanted) : outer_(std::exchange(wanted_here, wanted)) {
  if (wanted == Denormals::Flush) flush_.emplace();
}

DenormalScope::~DenormalScope() { wanted_here = outer_; }

}  // namespace whimbrel
