// Protocol buffers' text format, read without a schema: a build without gRPC has no protobuf.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <set>

#include "server/config/files.h"
#include "server/config/settings.h"
#include "server/runtime/refusal.h"
#include "server/runtime/text.h"

namespace whimbrel::server {
namespace {

constexpr int kDeepest = 32;

constexpr std::string_view kModelKeys[] = {"name",
                                           "platform",
                                           "backend",
                                           "runtime",
                                           "version_policy",
                                           "max_batch_size",
                                           "input",
                                           "output",
                                           "batch_input",
                                           "batch_output",
                                           "optimization",
                                           "dynamic_batching",
                                           "sequence_batching",
                                           "ensemble_scheduling",
                                           "instance_group",
                                           "default_model_filename",
                                           "cc_model_filenames",
                                           "metric_tags",
                                           "parameters",
                                           "model_warmup",
                                           "model_operations",
                                           "model_transaction_policy",
                                           "model_repository_agents",
                                           "response_cache",
                                           "model_metrics"};
constexpr std::string_view kBatchingKeys[] = {
    "preferred_batch_size",   "max_queue_delay_microseconds", "preserve_ordering",    "priority_levels",
    "default_priority_level", "default_queue_policy",         "priority_queue_policy"};
constexpr std::string_view kQueueKeys[] = {"timeout_action", "default_timeout_microseconds", "allow_timeout_override",
                                           "max_queue_size"};
constexpr std::string_view kGroupKeys[] = {
    "name", "kind", "count", "rate_limiter", "gpus", "secondary_devices", "profile", "passive", "host_policy"};

// Each item of a list is a field of its own.
struct Field {
  std::string_view key;
  int line = 0;
  // Empty for a message.
  std::string_view scalar = {};
  std::vector<Field> fields = {};
};

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  // `closer` is the bracket that ends it, or 0 for the whole file.
  std::vector<Field> message(char closer, int depth) {
    if (depth > kDeepest) reject("line {}: it nests more than {} deep", line_, kDeepest);
    std::vector<Field> fields;
    while (closer == 0 ? !at_end() : !take(closer)) {
      const std::string_view key = word(closer == 0 ? "a key" : "a key or a closing bracket");
      const int line = line_;
      take(':');
      if (!take('[')) {
        fields.push_back(value({key, line}, depth));
      } else if (!take(']')) {
        do fields.push_back(value({key, line}, depth));
        while (take(',') && !next_is(']'));
        if (!take(']')) unexpected("',' or ']'");
      }
      if (!take(',')) take(';');
    }
    return fields;
  }

 private:
  Field value(Field field, int depth) {
    if (take('{')) {
      field.fields = message('}', depth + 1);
    } else if (take('<')) {
      field.fields = message('>', depth + 1);
    } else if (next_is('"') || next_is('\'')) {
      while (next_is('"') || next_is('\'')) field.scalar = quoted();
    } else {
      field.scalar = word("a value");
    }
    return field;
  }

  bool at_end() {
    for (bool in_comment = false; !rest_.empty(); rest_.remove_prefix(1)) {
      const bool ends_line = rest_[0] == '\n' || (rest_[0] == '\r' && !rest_.starts_with("\r\n"));
      in_comment = !ends_line && (in_comment || rest_[0] == '#');
      if (!in_comment && std::isspace(static_cast<unsigned char>(rest_[0])) == 0) return false;
      line_ += ends_line ? 1 : 0;
    }
    return true;
  }

  bool next_is(char letter) { return !at_end() && rest_[0] == letter; }
  bool take(char letter) { return next_is(letter) && !consume(1).empty(); }
  std::string_view consume(size_t size) { return std::exchange(rest_, rest_.substr(size)).substr(0, size); }

  std::string_view word(std::string_view expected) {
    const auto belongs = [](unsigned char c) {
      return std::isalnum(c) || c == '_' || c == '-' || c == '+' || c == '.';
    };
    if (at_end() || !belongs(rest_[0])) unexpected(expected);
    return consume(std::find_if_not(rest_.begin(), rest_.end(), belongs) - rest_.begin());
  }

  std::string_view quoted() {
    for (size_t i = 1; i < rest_.size() && rest_[i] != '\n'; i += rest_[i] == '\\' ? 2 : 1) {
      if (rest_[i] == rest_[0]) return consume(i + 1);
    }
    reject("line {}: a string has no closing quote", line_);
  }

  [[noreturn]] void unexpected(std::string_view expected) {
    if (at_end()) reject("line {}: expected {}, but the file ends", line_, expected);
    const std::string_view found = rest_.substr(0, std::min<size_t>(rest_.find_first_of("\r\n"), 20));
    reject("line {}: expected {}, but found '{}'", line_, expected, found);
  }

  std::string_view rest_;
  int line_ = 1;
};

class Reader {
 public:
  explicit Reader(ModelSettings& settings) : settings_(settings) {}

  std::vector<std::string> read(const std::vector<Field>& fields) {
    const Field* size = nullptr;
    const Field* batching = nullptr;
    int64_t instances = 0;
    for (const Field& field : fields) {
      if (field.key == "max_batch_size" || field.key == "dynamic_batching") {
        if (std::exchange(field.key == "max_batch_size" ? size : batching, &field) != nullptr)
          reject("line {}: {} is given twice", field.line, field.key);
      } else if (field.key == "instance_group") {
        instances += count_in_group(field);
        set("instances", static_cast<double>(instances), field);
      } else if (field.key == "version_policy") {
        read_version_policy(field);
      } else if (field.key == "default_model_filename") {
        read_file_name(field);
      } else {
        refuse_if_it_changes_results(field);
        ignore(field, "", kModelKeys);
      }
    }
    const int64_t rows = size != nullptr ? number_in(*size) : settings_.max_batch_rows;
    if (size != nullptr) {
      set("max_batch_rows", static_cast<double>(rows), *size);
      // Triton counts no tokens, and completes such a file with a dynamic_batching that waits for nothing.
      if (settings_.max_batch_tokens == ModelSettings().max_batch_tokens) settings_.max_batch_tokens = INT64_MAX;
      settings_.batching_is_implied = batching == nullptr;
      if (batching == nullptr) settings_.max_wait_ms = 0;
    }
    if (batching != nullptr) read_batching(*batching);
    if (batching != nullptr && rows == 0) ignored_.insert("dynamic_batching (without max_batch_size)");
    return {ignored_.begin(), ignored_.end()};
  }

 private:
  static const std::vector<Field>& fields_in(const Field& field) {
    if (!field.scalar.empty()) reject("line {}: {} needs {{ }}, not {}", field.line, field.key, field.scalar);
    return field.fields;
  }

  static int64_t number_in(const Field& field) {
    const std::string digits(field.scalar);
    char* end = nullptr;
    const int64_t number = std::strtoll(digits.c_str(), &end, 0);
    if (digits.empty() || *end != '\0' || number < 0 || number > INT32_MAX)
      reject("line {}: {} needs a whole number from 0 to {}, not '{}'", field.line, field.key, INT32_MAX, digits);
    return number;
  }

  static void refuse_if_it_changes_results(const Field& field) {
    const auto refuse = [](const Field& culprit) {
      reject("line {}: {} changes what the model is given or returns, and is not supported", culprit.line, culprit.key);
    };
    if (field.key == "sequence_batching" || field.key == "ensemble_scheduling" || field.key == "batch_input" ||
        field.key == "batch_output")
      refuse(field);
    if (field.key != "input" && field.key != "output") return;
    for (const Field& part : field.fields) {
      const bool is_set = part.scalar == "true" || part.scalar == "True" || part.scalar == "t" || part.scalar == "1";
      if (part.key == "reshape" || (is_set && (part.key == "allow_ragged_batch" || part.key == "is_shape_tensor")))
        refuse(part);
    }
  }

  void read_version_policy(const Field& policy) {
    for (const Field& choice : fields_in(policy)) {
      if (choice.key != "latest" && choice.key != "all" && choice.key != "specific")
        reject("line {}: version_policy takes latest, all or specific, not '{}'", choice.line, choice.key);
      settings_.keep_versions = choice.key == "latest" ? 1 : INT32_MAX;
      for (const Field& field : fields_in(choice)) {
        if (choice.key == "latest" && field.key == "num_versions") {
          set("keep_versions", static_cast<double>(number_in(field)), field);
        } else if (choice.key == "specific" && field.key == "versions") {
          settings_.only_versions.insert(version_in(field));
        } else {
          reject("line {}: {} has no key '{}'", field.line, choice.key, field.key);
        }
      }
      if (choice.key == "specific" && settings_.only_versions.empty())
        reject("line {}: specific names no versions", choice.line);
    }
  }

  // Versions are often times, which pass 32 bits.
  static int64_t version_in(const Field& field) {
    int64_t version = 0;
    const char* end = field.scalar.data() + field.scalar.size();
    if (const auto read = std::from_chars(field.scalar.data(), end, version); read.ec != std::errc() || read.ptr != end)
      reject("line {}: '{}' is not a version", field.line, field.scalar);
    return version;
  }

  void read_file_name(const Field& field) {
    const bool is_quoted = field.scalar.starts_with('"') || field.scalar.starts_with('\'');
    const std::string_view name = is_quoted ? field.scalar.substr(1, field.scalar.size() - 2) : "";
    if (!is_quoted || name.find_first_of("/\\") != name.npos || name.starts_with('.'))
      reject("line {}: default_model_filename must be the name of a file in the version's folder, in quotes",
             field.line);
    if (!name.empty()) settings_.file_name = name;
  }

  int64_t count_in_group(const Field& group) {
    int64_t count = 1;
    for (const Field& field : fields_in(group)) {
      if (field.key == "count") {
        count = std::max<int64_t>(number_in(field), 1);
      } else if (field.key == "kind") {
        settings_.needs_gpu |= field.scalar == "KIND_GPU";
      } else {
        ignore(field, "instance_group.", kGroupKeys);
      }
    }
    return count;
  }

  void read_batching(const Field& batching) {
    settings_.max_wait_ms = 0;
    for (const Field& field : fields_in(batching)) {
      if (field.key == "max_queue_delay_microseconds") {
        set("max_wait_ms", static_cast<double>(number_in(field)) / 1000, field);
      } else if (field.key == "priority_levels" || field.key == "default_priority_level") {
        set(field.key, static_cast<double>(number_in(field)), field);
      } else if (field.key == "default_queue_policy") {
        read_queue_policy(field);
      } else {
        ignore(field, "dynamic_batching.", kBatchingKeys);
      }
    }
  }

  void read_queue_policy(const Field& policy) {
    for (const Field& field : fields_in(policy)) {
      if (field.key == "max_queue_size" && number_in(field) > 0) {
        set("queue_capacity", static_cast<double>(number_in(field)), field);
      } else {
        ignore(field, "dynamic_batching.default_queue_policy.", kQueueKeys);
      }
    }
  }

  void set(std::string_view key, double number, const Field& field) {
    try {
      for (const Setting& setting : settings_of(settings_)) {
        if (setting.key == key) setting.set_number(number);
      }
    } catch (const Error& error) {
      reject("line {}: {}: {}", field.line, field.key, error.what());
    }
  }

  // A key that is far from all known ones may be from a newer Triton.
  void ignore(const Field& field, std::string_view parent, std::span<const std::string_view> known) {
    const Nearest match = nearest(field.key, known);
    if (match.distance > 0 && match.distance <= std::max<size_t>(2, match.word.size() / 4))
      reject("line {}: unknown key '{}'; the nearest valid key is '{}'", field.line, field.key, match.word);
    ignored_.insert(fmt::format("{}{}", parent, field.key));
  }

  ModelSettings& settings_;
  std::set<std::string> ignored_;
};

}  // namespace

std::vector<std::string> apply_pbtxt(std::string_view text, ModelSettings& settings) {
  return Reader(settings).read(Parser(without_byte_order_mark(text)).message(0, 0));
}

}  // namespace whimbrel::server
