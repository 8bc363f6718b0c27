#include "session/running/output_buffers.h"

#include <algorithm>

#include "base/memory/buffer.h"

namespace whimbrel {
namespace {

bool overlaps(const Tensor& a, const Tensor& b) {
  if (a.device() != nullptr || b.device() != nullptr) return a.owner() != nullptr && a.owner() == b.owner();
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

bool is_host_buffer(const Tensor& buffer) {
  return buffer.type() != ElementType::Undefined && buffer.device() == nullptr;
}

}  // namespace

BoundOutputs::BoundOutputs(const Strings& names, std::span<const Tensor> buffers) : names_(names), buffers_(buffers) {
  for (size_t i = 0; i < buffers.size(); ++i) {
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

void BoundOutputs::check(size_t index, const Value& result) const {
  if (result.kind() != ValueKind::Tensor)
    fail(ErrorCode::InvalidArgument, "output '{}' is not a tensor, so it cannot go in a buffer", names_[index]);
  const Tensor& tensor = result.tensor();
  const Tensor& buffer = buffers_[index];
  if (buffer.device() != nullptr && tensor.type() == ElementType::String)
    fail(ErrorCode::InvalidArgument, "output '{}' holds strings, which cannot be on a device", names_[index]);
  if (buffer.type() != ElementType::Undefined && (tensor.type() != buffer.type() || tensor.shape() != buffer.shape())) {
    fail(ErrorCode::InvalidArgument, "output '{}' is {}{}, but its buffer is {}{}", names_[index], tensor.type(),
         tensor.shape(), buffer.type(), buffer.shape());
  }
}

void BoundOutputs::keep_on_device(std::span<Value> results, DeviceRun& device) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i].device() != nullptr) check(i, results[i]);
  }
  device.keep(results, buffers_);
}

void BoundOutputs::deliver(std::vector<Value>& results) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Tensor& buffer = buffers_[i];
    if (!is_host_buffer(buffer)) continue;
    check(i, results[i]);
    Tensor& result = results[i].tensor();
    // A result may be a view of an input that one of the buffers is about to overwrite.
    const auto overwrites_it = [&](const Tensor& other) { return overlaps(other, result); };
    if (result.raw_data() != buffer.raw_data() && std::ranges::any_of(buffers_, overwrites_it)) result = result.clone();
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (!is_host_buffer(buffers_[i])) continue;
    Tensor target = buffers_[i];
    copy_elements(results[i].tensor(), target);
    results[i] = std::move(target);
  }
}

}  // namespace whimbrel
