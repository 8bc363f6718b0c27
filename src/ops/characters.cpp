#include "ops/characters.h"

#include "base/memory/arena.h"

namespace whimbrel {
namespace {

// A deleter is the one thing that can be read back from an owner.
struct Counted {
  std::shared_ptr<const void> owner;
  std::weak_ptr<Arena> arena;

  void operator()(const void* /*data*/) const noexcept {}
};

}  // namespace

Tensor counted_in(Arena& arena, Tensor tensor) {
  if (tensor.type() != ElementType::String) return tensor;
  std::shared_ptr<const void> owner(tensor.raw_data(), Counted{tensor.owner(), arena.weak_from_this()});
  return Tensor::view(tensor.type(), tensor.shape(), tensor.raw_data(), std::move(owner));
}

Arena* counter_of(const Tensor& tensor) {
  const auto* counted = std::get_deleter<Counted>(tensor.owner());
  return counted == nullptr ? nullptr : counted->arena.lock().get();
}

size_t characters_in(const Tensor& tensor) {
  if (tensor.type() != ElementType::String) return 0;
  size_t characters = 0;
  for (const std::string& text : tensor.values<std::string>()) characters += text.size();
  return characters;
}

void count_broadcast(const Tensor& input, const Tensor& target) {
  size_t characters = characters_in(input);
  if (characters == 0) return;
  if (__builtin_mul_overflow(characters, target.size() / input.size(), &characters)) characters = SIZE_MAX;
  count_characters(counter_of(target), characters);
}

void count_characters(Arena* counter, size_t characters) {
  if (counter != nullptr && characters > 0) counter->charge(characters);
}

}  // namespace whimbrel
