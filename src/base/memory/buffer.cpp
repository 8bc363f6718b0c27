#include "base/memory/buffer.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "base/element_type.h"
#include "base/fail.h"
#include "base/memory/poison.h"
#include "base/once.h"
#include "base/platform/memory.h"

namespace whimbrel {
namespace {

class HeapAllocator final : public Allocator {
 public:
  // Aligned by hand, because glibc's aligned allocation bypasses its fast paths and leaves splinters in the heap.
  void* allocate(size_t bytes, size_t alignment) override {
    if (bytes >= kOwnPagesFrom) return platform::allocate_pages(bytes);
    auto* block = static_cast<std::byte*>(::operator new(bytes + alignment));
    std::byte* data = block + (alignment - reinterpret_cast<uintptr_t>(block) % alignment);
    std::memcpy(data - sizeof(block), &block, sizeof(block));
    ASAN_POISON_MEMORY_REGION(data + bytes, block + alignment - data);
    return data;
  }

  void deallocate(void* data, size_t bytes, size_t /*alignment*/) noexcept override {
    if (bytes >= kOwnPagesFrom) return platform::free_pages(data, bytes);
    void* block = nullptr;
    std::memcpy(&block, static_cast<std::byte*>(data) - sizeof(block), sizeof(block));
    ::operator delete(block);
  }

 private:
  // glibc maps a block this large anew each time, in small pages.
  static constexpr size_t kOwnPagesFrom = size_t{32} << 20;
};

thread_local int64_t page_balance = 0;

class PageAllocator final : public Allocator {
 public:
  void* allocate(size_t bytes, size_t alignment) override {
    page_balance += static_cast<int64_t>(bytes);
    return bytes >= kOwnPagesFrom ? platform::allocate_pages(bytes) : heap_.allocate(bytes, alignment);
  }

  void deallocate(void* data, size_t bytes, size_t alignment) noexcept override {
    page_balance -= static_cast<int64_t>(bytes);
    if (bytes >= kOwnPagesFrom) {
      platform::free_pages(data, bytes);
    } else {
      heap_.deallocate(data, bytes, alignment);
    }
  }

 private:
  static constexpr size_t kOwnPagesFrom = size_t{128} << 10;
  HeapAllocator heap_;
};

struct ReturnToAllocator {
  std::shared_ptr<Allocator> allocator;
  size_t bytes;
  int64_t strings;

  void operator()(void* data) const noexcept {
    std::destroy_n(static_cast<std::string*>(data), strings);
    allocator->deallocate(data, bytes, kAlignment);
  }
};

// Never destroyed, so that a session in a static variable can outlive it safely.
template <class T>
const std::shared_ptr<Allocator>& immortal() {
  return once([] { return std::shared_ptr<Allocator>(std::make_shared<T>()); });
}

}  // namespace

Allocator::~Allocator() = default;

const std::shared_ptr<Allocator>& heap_allocator() { return immortal<HeapAllocator>(); }
const std::shared_ptr<Allocator>& page_allocator() { return immortal<PageAllocator>(); }

int64_t page_bytes_held() { return page_balance; }

void* allocate_from(Allocator& allocator, size_t bytes) {
  void* data = nullptr;
  try {
    data = allocator.allocate(bytes, kAlignment);
  } catch (const std::bad_alloc&) {
    data = nullptr;
  }
  if (data == nullptr) fail(ErrorCode::OutOfMemory, "could not allocate {} bytes", bytes);
  return data;
}

Buffer::Buffer(size_t bytes) : data_(bytes == 0 ? nullptr : allocate_from(*page_allocator(), bytes)), size_(bytes) {}

Buffer::~Buffer() {
  if (data_ != nullptr) page_allocator()->deallocate(data_, size_, kAlignment);
}

Tensor allocate_tensor(ElementType type, Shape shape, const std::shared_ptr<Allocator>& allocator) {
  const int64_t count = element_count(shape);
  const size_t bytes = std::max<size_t>(storage_bytes(type, count), 1);
  const int64_t strings = type == ElementType::String ? count : 0;
  void* data = allocate_from(*allocator, bytes);
  std::uninitialized_default_construct_n(static_cast<std::string*>(data), strings);
  std::shared_ptr<void> owner(data, ReturnToAllocator{allocator, bytes, strings});
  return Tensor::view(type, std::move(shape), data, std::move(owner));
}

bool allocated_by(const Tensor& tensor, const Allocator& allocator) {
  const auto* deleter = std::get_deleter<ReturnToAllocator>(tensor.owner());
  return deleter != nullptr && deleter->allocator.get() == &allocator;
}

void expect_on_host(const Tensor& tensor) {
  if (tensor.device() == nullptr) return;
  fail(ErrorCode::InvalidArgument, "a tensor is on a device of {}, but must be in host memory",
       tensor.device()->provider);
}

void copy_elements(const Tensor& source, Tensor& target) {
  expect_on_host(source);
  expect_on_host(target);
  if (source.size() == 0 || source.raw_data() == target.raw_data()) return;
  if (source.type() == ElementType::String) {
    std::copy_n(source.data<std::string>(), source.size(), target.data<std::string>());
  } else {
    std::memcpy(target.raw_data(), source.raw_data(), source.byte_size());
  }
}

}  // namespace whimbrel
