#include "onnxruntime_api/objects/memory.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace whimbrel::ort {
namespace {

constexpr std::align_val_t kAlignment{64};
// The version of OrtAllocator that has Reserve, and none of the later functions.
constexpr uint32_t kAllocatorVersion = 18;

void* heap_allocate(OrtAllocator* /*self*/, size_t bytes) {
  return bytes == 0 || bytes > PTRDIFF_MAX ? nullptr : operator new(bytes, kAlignment, std::nothrow);
}

// An OrtAllocator promises no alignment, so each block is padded, and the address to free stands just before it.
class CallersAllocator final : public Allocator {
 public:
  explicit CallersAllocator(OrtAllocator& allocator) : allocator_(allocator) {}

  void* allocate(size_t bytes, size_t alignment) override {
    size_t room = bytes + alignment;
    void* const block = allocator_.Alloc(&allocator_, sizeof(void*) + room);
    if (block == nullptr) return nullptr;
    void* data = static_cast<std::byte*>(block) + sizeof(void*);
    std::align(alignment, bytes, data, room);
    std::memcpy(static_cast<std::byte*>(data) - sizeof(void*), &block, sizeof(void*));
    return data;
  }

  void deallocate(void* data, size_t /*bytes*/, size_t /*alignment*/) noexcept override {
    void* block = nullptr;
    std::memcpy(&block, static_cast<std::byte*>(data) - sizeof(void*), sizeof(void*));
    allocator_.Free(&allocator_, block);
  }

 private:
  OrtAllocator& allocator_;
};

}  // namespace

const OrtMemoryInfo& host_memory() {
  static const auto& memory = *new OrtMemoryInfo;
  return memory;
}

void expect_on_host(const OrtMemoryInfo& memory) {
  if (!memory.is_on_host())
    fail(ORT_INVALID_ARGUMENT, "the memory is '{}', but Whimbrel takes and gives values on the CPU alone", memory.name);
}

OrtAllocator& default_allocator() {
  static OrtAllocator heap{.version = kAllocatorVersion,
                           .Alloc = heap_allocate,
                           .Free = [](OrtAllocator*, void* data) { operator delete(data, kAlignment); },
                           .Info = [](const OrtAllocator*) { return &host_memory(); },
                           .Reserve = heap_allocate};
  return heap;
}

void* allocate_bytes(OrtAllocator& allocator, size_t bytes) {
  if (bytes == 0) return nullptr;
  void* const data = allocator.Alloc(&allocator, bytes);
  if (data == nullptr) fail(ORT_FAIL, "out of memory: {} bytes cannot be allocated", bytes);
  return data;
}

Allocated<char> copy_text(OrtAllocator& allocator, std::string_view text) {
  Allocated<char> copy = allocate<char>(allocator, text.size() + 1);
  *std::copy(text.begin(), text.end(), copy.get()) = '\0';
  return copy;
}

size_t bytes_of(ElementType type, const Shape& shape) {
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; }))
    fail(ORT_INVALID_ARGUMENT, "the shape {} has a negative dimension", to_string(shape));
  const int64_t count = element_count(shape);
  if (count > INT64_MAX / bit_width(type)) fail(ORT_INVALID_ARGUMENT, "the shape {} is too large", to_string(shape));
  return (static_cast<size_t>(count) * bit_width(type) + 7) / 8;
}

Tensor allocate_tensor(OrtAllocator& allocator, ElementType type, const Shape& shape) {
  const size_t bytes = bytes_of(type, shape);
  if (bytes == 0 || type == ElementType::String) return {type, shape};
  const std::shared_ptr<void> data(allocate_bytes(allocator, bytes), FreeThrough{&allocator});
  return Tensor::view(type, shape, data.get(), data);
}

Tensor copy_tensor(OrtAllocator& allocator, const Tensor& tensor) {
  Tensor copy = allocate_tensor(allocator, tensor.type(), tensor.shape());
  copy_elements(tensor, copy);
  return copy;
}

void copy_elements(const Tensor& source, Tensor& target) {
  if (source.type() != target.type() || source.shape() != target.shape()) {
    fail(ORT_INVALID_ARGUMENT, "{}{} cannot be copied to {}{}", to_string(source.type()), to_string(source.shape()),
         to_string(target.type()), to_string(target.shape()));
  }
  if (source.type() == ElementType::String) {
    std::copy_n(source.data<std::string>(), source.size(), target.data<std::string>());
  } else if (source.size() > 0) {
    std::memmove(target.raw_data(), source.raw_data(), source.byte_size());
  }
}

std::shared_ptr<Allocator> engine_allocator(OrtAllocator& allocator) {
  return std::make_shared<CallersAllocator>(allocator);
}

}  // namespace whimbrel::ort
