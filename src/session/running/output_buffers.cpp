#include "session/running/output_buffers.h"

#include <algorithm>

#include "base/memory/buffer.h"

namespace whimbrel {
namespace {

bool overlaps(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& part) { return reinterpret_cast<uintptr_t>(part.raw_data()); };
  return start(a) < start(b) + b.byte_size() && start(b) < start(a) + a.byte_size();
}

bool overlaps(const Tensor& tensor, const Value& value) {
  if (value.kind() == ValueKind::Sequence) {
    return std::any_of(value.items().begin(), value.items().end(),
                       [&](const Value& item) { return overlaps(tensor, item); });
  }
  return value.kind() == ValueKind::Tensor && overlaps(tensor, value.tensor());
}

bool is_same_tensor(const Tensor& tensor, const Value& value) {
  return value.kind() == ValueKind::Tensor && value.tensor().raw_data() == tensor.raw_data() &&
         value.tensor().type() == tensor.type() && value.tensor().shape() == tensor.shape();
}

}  // namespace

BoundOutputs::BoundOutputs(const Strings& names, std::span<const Tensor> buffers) : names_(names), buffers_(buffers) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    expect_on_host(buffers[i]);
    for (size_t j = 0; j < i; ++j) {
      if (overlaps(buffers[i], buffers[j]))
        fail(ErrorCode::InvalidArgument, "the buffers for '{}' and '{}' overlap", names[j], names[i]);
    }
  }
}

std::vector<Tensor> BoundOutputs::writable_during(const Schedule& schedule, const std::vector<Value>& inputs) const {
  std::vector<Tensor> writable;
  writable.reserve(buffers_.size());
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Tensor& buffer = buffers_[i];
    bool is_read = false;
    for (int j = 0; j < std::ssize(inputs) && !is_read; ++j)
      is_read = overlaps(buffer, inputs[j]) && (schedule.updated_inputs[i] != j || !is_same_tensor(buffer, inputs[j]));
    writable.push_back(is_read ? Tensor() : buffer);
  }
  return writable;
}

void BoundOutputs::deliver(std::vector<Value>& results) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Tensor& buffer = buffers_[i];
    if (buffer.type() == ElementType::Undefined) continue;
    if (results[i].kind() != ValueKind::Tensor)
      fail(ErrorCode::InvalidArgument, "output '{}' is not a tensor, so it cannot go in a buffer", names_[i]);
    Tensor& result = results[i].tensor();
    if (result.type() != buffer.type() || result.shape() != buffer.shape()) {
      fail(ErrorCode::InvalidArgument, "output '{}' is {}{}, but its buffer is {}{}", names_[i], result.type(),
           result.shape(), buffer.type(), buffer.shape());
    }
    // A result may be a view of an input that one of the buffers is about to overwrite.
    const auto overwrites_it = [&](const Tensor& other) { return overlaps(other, result); };
    if (result.raw_data() != buffer.raw_data() && std::ranges::any_of(buffers_, overwrites_it)) result = result.clone();
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i].type() == ElementType::Undefined) continue;
    Tensor target = buffers_[i];
    copy_elements(results[i].tensor(), target);
    results[i] = std::move(target);
  }
}

}  // namespace whimbrel
