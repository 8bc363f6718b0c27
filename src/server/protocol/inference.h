#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "whimbrel/session.h"

// An inference request and its reply, apart from how they travel.
namespace whimbrel::server {

struct RequestedOutput {
  std::string name;
  /// Whether it follows the reply's JSON as bytes. Unset: as the request's `binary_outputs` says.
  std::optional<bool> binary = std::nullopt;
};

struct Scheduling {
  std::optional<std::chrono::microseconds> timeout = std::nullopt;
  /// 1 is the most urgent, and 0 is the model's default.
  int64_t priority = 0;
};

struct InferRequest {
  std::string id;
  Inputs inputs;
  /// Empty for all.
  std::vector<RequestedOutput> outputs;
  bool binary_outputs = false;
  Scheduling scheduling;
};

struct InferReply {
  struct Output {
    std::string_view name;
    Tensor tensor;
    bool binary = false;
  };

  std::string_view model;
  std::string_view version;
  std::string_view id;
  std::vector<Output> outputs;
};

/// The first alternative stands for any value that is none of the others.
using Parameter = std::variant<std::monostate, bool, int64_t, std::string_view>;

// These throw a RequestError for a parameter of an extension that we lack. Those that mean nothing to Triton are
// ignored.
void apply_scheduling_parameter(std::string_view key, const Parameter& value, Scheduling& scheduling);
void apply_request_parameter(std::string_view key, const Parameter& value, InferRequest& request);
void apply_output_parameter(std::string_view key, const Parameter& value, RequestedOutput& output);
void check_input_parameter(std::string_view key);
void check_load_parameter(std::string_view key);

/// The protocol's name, such as "FP32", or "" for a type that it cannot carry.
std::string_view datatype_of(ElementType type);

/// What a request says of an input before its data.
class InputHeader {
 public:
  /// The most dimensions that a request's shape may have.
  static constexpr size_t kMaxRank = 32;

  InputHeader(std::string_view name, std::string_view datatype, Shape shape);

  /// Zeros, once it is checked that the shape has `given` elements.
  Tensor allocate(size_t given) const;
  /// From the binary form: little-endian elements, or for BYTES each string after its 32-bit length.
  Tensor from_bytes(std::string_view bytes) const;

  const std::string_view name;
  const ElementType type;
  const Shape shape;

 private:
  size_t elements() const;
};

/// Appends the binary form.
void append_bytes(std::string& out, const Tensor& tensor);
/// The memory that the elements take, the letters of strings included.
size_t footprint(const Tensor& tensor);

/// Calls `visit` with a zero of the C++ type that holds an element. Float16 and BFloat16 have none.
template <class Visit>
void visit_type(ElementType type, Visit visit) {
  const auto try_each = [&](auto... zero) { ((type == kElementType<decltype(zero)> ? visit(zero) : void()), ...); };
  try_each(bool{}, uint8_t{}, uint16_t{}, uint32_t{}, uint64_t{}, int8_t{}, int16_t{}, int32_t{}, int64_t{}, float{},
           double{}, std::string{});
}

}  // namespace whimbrel::server
