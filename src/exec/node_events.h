#pragma once

#include "exec/plan.h"
#include "whimbrel/events.h"

// What a run does around each step when it is asked to look inside.
namespace whimbrel {

// The inputs are recorded before the step, which may move from them.
NodeEvent begin_event(const Plan& plan, const Step& step, const Call::Site& site);
void end_event(NodeEvent& event, const Call::Site& site);

// One line on standard error.
void print_event(const NodeEvent& event);

// Throws InvalidArgument if an output holds a NaN or an infinity.
void expect_finite(const Step& step, const Call::Site& site, DeviceRun* device);

}  // namespace whimbrel
