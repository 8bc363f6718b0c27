#pragma once

namespace whimbrel {

// The attribute of a node whose shape rule has failed at load, or has not vouched for all of its outputs. Passes leave
// such a node as it is, for a run to report, because a fused operator relies on what the rules have checked.
constexpr const char* kShapeRuleFailed = "__doubtful";

}  // namespace whimbrel
