// Descriptions of memory, and the allocators through which callers get and free it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "onnxruntime_api/objects/status.h"
#include "whimbrel/allocator.h"
#include "whimbrel/tensor.h"

struct OrtMemoryInfo {
  std::string name = "Cpu";
  OrtAllocatorType allocator_type = OrtDeviceAllocator;
  int id = 0;
  OrtMemType memory_type = OrtMemTypeDefault;
  OrtMemoryInfoDeviceType device_type = OrtMemoryInfoDeviceType_CPU;
  OrtDeviceMemoryType device_memory_type = OrtDeviceMemoryType_DEFAULT;
  uint32_t vendor = 0;

  bool is_on_host() const {
    return device_type == OrtMemoryInfoDeviceType_CPU || device_memory_type == OrtDeviceMemoryType_HOST_ACCESSIBLE;
  }
  bool operator==(const OrtMemoryInfo&) const = default;
};

namespace whimbrel::ort {

const OrtMemoryInfo& host_memory();
// Every provider takes and gives values in the host's memory.
void expect_on_host(const OrtMemoryInfo& memory);

// The heap. It is the one allocator that this library hands out, and it is never destroyed.
OrtAllocator& default_allocator();

// Memory that the caller of an entry is to free through `allocator`. It is freed here unless it is released.
struct FreeThrough {
  OrtAllocator* allocator;
  void operator()(void* data) const { allocator->Free(allocator, data); }
};
template <class T>
using Allocated = std::unique_ptr<T, FreeThrough>;

// Null for no bytes.
void* allocate_bytes(OrtAllocator& allocator, size_t bytes);
template <class T>
Allocated<T> allocate(OrtAllocator& allocator, size_t count) {
  return {static_cast<T*>(allocate_bytes(allocator, count * sizeof(T))), {&allocator}};
}
// With a null character after it.
Allocated<char> copy_text(OrtAllocator& allocator, std::string_view text);

// Throws InvalidArgument for a type or a shape that no tensor has.
size_t bytes_of(ElementType type, const Shape& shape);
// Uninitialised, or empty strings.
Tensor allocate_tensor(OrtAllocator& allocator, ElementType type, const Shape& shape);
Tensor copy_tensor(OrtAllocator& allocator, const Tensor& tensor);
// The two must have the same type and shape.
void copy_elements(const Tensor& source, Tensor& target);

// A caller's allocator, as the engine takes one.
std::shared_ptr<Allocator> engine_allocator(OrtAllocator& allocator);

}  // namespace whimbrel::ort
