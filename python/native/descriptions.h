#pragma once

#include <nanobind/nanobind.h>

#include "whimbrel/events.h"
#include "whimbrel/model_info.h"

// Each of these makes or reads the class of whimbrel/_descriptions.py that matches the engine's struct.
namespace whimbrel::python {

nanobind::list describe(const std::vector<ValueInfo>& values);
nanobind::object describe(const ModelMetadata& metadata);
nanobind::object describe(const ModelInfo& info);
nanobind::list describe(const EventLog& log);

EventLog events_from_python(nanobind::handle events);

}  // namespace whimbrel::python
