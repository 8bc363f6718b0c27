#include "onnxruntime_api/objects/profile.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "onnxruntime_api/objects/status.h"

namespace whimbrel::ort {
namespace {

using Json = nlohmann::ordered_json;

// A profile that is never ended must not grow without bound.
constexpr size_t kMostEntries = 1'000'000;

std::string profile_entry(const char* kind, const std::string& name, int64_t start_ns, int64_t duration_ns,
                          Json details) {
  const size_t thread = std::hash<std::thread::id>()(std::this_thread::get_id()) % 1'000'000;
  return Json{{"cat", kind}, {"name", name},          {"pid", getpid()},           {"tid", thread},
              {"ph", "X"},   {"ts", start_ns / 1000}, {"dur", duration_ns / 1000}, {"args", std::move(details)}}
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json shapes_json(const std::vector<Shape>& shapes) {
  Json list = Json::array();
  for (const Shape& shape : shapes) list.push_back(std::vector<int64_t>(shape.begin(), shape.end()));
  return list;
}

std::string node_entry(const NodeEvent& node, int64_t run_start_ns) {
  const std::string name = node.name.empty() ? fmt::format("{}_{}", node.op_type, node.index) : node.name;
  return profile_entry("Node", name + "_kernel_time", run_start_ns + node.start_ns, node.duration_ns,
                       {{"op_name", node.op_type},
                        {"provider", node.provider},
                        {"node_index", std::to_string(node.index)},
                        {"activation_size", std::to_string(node.input_bytes)},
                        {"output_size", std::to_string(node.output_bytes)},
                        {"input_shapes", shapes_json(node.input_shapes)},
                        {"output_shapes", shapes_json(node.output_shapes)},
                        {"origins", node.origins}});
}

int64_t in_ns(auto duration) { return std::chrono::duration_cast<std::chrono::nanoseconds>(duration).count(); }

}  // namespace

Profile::Profile(const std::filesystem::path& prefix)
    : start_ns_(in_ns(std::chrono::system_clock::now().time_since_epoch())), prefix_(prefix) {}

Profile::~Profile() {
  try {
    end();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "whimbrel: %s\n", error.what());
  }
}

bool Profile::has_ended() const {
  const std::lock_guard lock(mutex_);
  return has_ended_;
}

void Profile::record(Clock::time_point start, const EventLog& nodes) {
  const int64_t duration_ns = in_ns(Clock::now() - start);
  const std::lock_guard lock(mutex_);
  if (has_ended_ || entries_.size() >= kMostEntries) return;
  for (const NodeEvent& node : nodes) entries_.push_back(node_entry(node, in_ns(start - start_)));
  entries_.push_back(profile_entry("Session", "model_run", in_ns(start - start_), duration_ns, Json::object()));
}

std::string Profile::end() {
  const std::lock_guard lock(mutex_);
  if (has_ended_) return "";
  // The microseconds keep apart the sessions that are made within a second.
  std::filesystem::path name = prefix_;
  name += fmt::format("_{:%Y-%m-%d_%H-%M-%S}_{:06}.json", fmt::localtime(start_ns_ / 1'000'000'000),
                      start_ns_ / 1000 % 1'000'000);
  std::ofstream file(folder_ / name);
  file << "[\n";
  for (const std::string& entry : entries_) file << entry << (&entry == &entries_.back() ? "\n" : ",\n");
  file << "]\n";
  file.close();
  if (!file) {
    std::error_code ignored;
    std::filesystem::remove(folder_ / name, ignored);
    fail(ORT_FAIL, "the profile {} cannot be written", name.string());
  }
  has_ended_ = true;
  entries_ = {};
  return name.string();
}

}  // namespace whimbrel::ort
