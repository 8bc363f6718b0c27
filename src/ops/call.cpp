#include "ops/call.h"

#include <algorithm>

#include "base/element_type.h"
#include "base/extent.h"
#include "base/memory/arena.h"
#include "ops/characters.h"

namespace whimbrel {

void Inference::missing_input(int index) { fail(ErrorCode::InvalidModel, "input {} is missing", index); }

Dims Inference::ints_of(const Tensor& tensor, int index) {
  if (tensor.type() == ElementType::Int32) return {tensor.data<int32_t>(), tensor.data<int32_t>() + tensor.size()};
  if (tensor.type() != ElementType::Int64) {
    fail(ErrorCode::InvalidModel, "input {} has type {}, but must be int64", index, tensor.type());
  }
  return {tensor.data<int64_t>(), tensor.data<int64_t>() + tensor.size()};
}

bool Call::inferred_empty(int index) const {
  const std::optional<Dims>& shape = outputs_[index].shape;
  return shape && std::find(shape->begin(), shape->end(), Dim(0)) != shape->end() && all_numbers(*shape);
}

Facts Call::facts(int index) const {
  const Value& given = value(index);
  if (given.kind() != ValueKind::Tensor) return {given.kind()};
  return {ValueKind::Tensor, given.tensor().type(), to_dims(given.tensor().shape())};
}

std::vector<Facts> Call::subgraph(std::string_view attribute, const std::vector<Facts>& /*inputs*/) {
  fail(ErrorCode::Internal, "the operator that owns '{}' must be listed as dynamic()", attribute);
}

Value Call::take(int index) {
  const Value& given = value(index);
  return site_.inputs[index].is_last_read ? std::exchange(*site_.inputs[index].value, {}) : given;
}

Shape Call::output_shape(int index) const {
  const std::optional<Dims>& shape = outputs_[index].shape;
  if (!shape || !all_numbers(*shape)) fail(ErrorCode::Internal, "the shape of output {} was not inferred", index);
  Shape sizes = to_shape(*shape);
  check_limits(sizes);
  return sizes;
}

Tensor& Call::output(int index) {
  if (has_output(index) && site_.outputs[index].value->kind() == ValueKind::Tensor) {
    return site_.outputs[index].value->tensor();
  }
  if (!has_output(index)) fail(ErrorCode::InvalidModel, "output {} is missing", index);
  return allocate_output(index, output_type(index), output_shape(index));
}

Tensor& Call::allocate_output(int index, ElementType type, Shape shape) {
  if (!has_output(index)) fail(ErrorCode::InvalidModel, "output {} is missing", index);
  const Port& port = site_.outputs[index];
  if (const Tensor* reusable = index == 0 ? reusable_input(type, shape, port.leaves_run) : nullptr) {
    *port.value = *reusable;
  } else if (port.buffer != nullptr && port.buffer->device() == nullptr && port.buffer->type() == type &&
             port.buffer->size() == element_count(shape)) {
    *port.value = port.buffer->reshaped(std::move(shape));
  } else if (port.leaves_run) {
    check_limits(shape);
    compute().arena().charge(storage_bytes(type, element_count(shape)));
    *port.value = counted_in(compute().arena(), allocate_tensor(type, std::move(shape), context_.allocator));
  } else {
    *port.value = temporary(type, std::move(shape));
  }
  return port.value->tensor();
}

const Tensor* Call::reusable_input(ElementType type, const Shape& shape, bool leaves_run) const {
  if (leaves_run) return nullptr;
  for (int i = 0; i < std::min(inputs(), 32) && site_.in_place >> i != 0; ++i) {
    const Port& port = site_.inputs[i];
    if ((site_.in_place >> i & 1) == 0 || !port.is_last_read || port.value->kind() != ValueKind::Tensor) continue;
    const Tensor& tensor = port.value->tensor();
    if (tensor.type() == type && tensor.shape() == shape && tensor.owner().use_count() == 1 && Arena::holds(tensor)) {
      return &tensor;
    }
  }
  return nullptr;
}

void Call::set_output(int index, Value value) {
  if (!has_output(index)) return;
  if (value.kind() == ValueKind::Tensor) check_limits(value.tensor().shape());
  *site_.outputs[index].value = std::move(value);
}

Tensor Call::temporary(ElementType type, Shape shape) const {
  check_limits(shape);
  if (type != ElementType::String) return compute().arena().tensor(type, std::move(shape));
  // Strings need destructors, so they stay out of the arena; taking the space for a moment applies its limit.
  compute().scratch<std::string>(element_count(shape));
  return counted_in(compute().arena(), allocate_tensor(type, std::move(shape), context_.allocator));
}

void Call::check_limits(const Shape& shape) const { check_extent(shape, limits()); }

}  // namespace whimbrel
