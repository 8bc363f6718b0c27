#include <nlohmann/json.hpp>

#include "whimbrel/events.h"

namespace whimbrel {
namespace {

using nlohmann::json;

json to_lists(const std::vector<Shape>& shapes) {
  json lists = json::array();
  for (const Shape& shape : shapes) lists.push_back(std::vector<int64_t>(shape.begin(), shape.end()));
  return lists;
}

double microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; }

}  // namespace

std::string to_chrome_trace(const EventLog& log) {
  json events = json::array();
  for (const NodeEvent& event : log) {
    json details{{"op_type", event.op_type},
                 {"index", event.index},
                 {"origins", event.origins},
                 {"input_shapes", to_lists(event.input_shapes)},
                 {"output_shapes", to_lists(event.output_shapes)},
                 {"input_bytes", event.input_bytes},
                 {"output_bytes", event.output_bytes},
                 {"flops", event.flops}};
    if (event.owner_index >= 0) {
      details["owner_index"] = event.owner_index;
      details["owner_attribute"] = event.owner_attribute;
    }
    events.push_back({{"name", event.name.empty() ? event.op_type : event.name},
                      {"cat", event.op_type},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", microseconds(event.start_ns)},
                      {"dur", microseconds(event.duration_ns)},
                      {"args", std::move(details)}});
  }
  // A node's name may hold any bytes.
  return json{{"traceEvents", std::move(events)}}.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace whimbrel
