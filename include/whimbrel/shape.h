#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>
#include <string>
#include <type_traits>

#include "whimbrel/export.h"

namespace whimbrel {
namespace detail {

/// A vector of plain values that keeps its first few without allocating.
template <class T, std::size_t kInline = 6>
class InlineVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  InlineVector() noexcept = default;
  explicit InlineVector(std::size_t count, T value = T()) { resize(count, value); }
  InlineVector(std::initializer_list<T> values) : InlineVector(values.begin(), values.end()) {}
  template <class Iterator, class = std::enable_if_t<!std::is_integral_v<Iterator>>>
  InlineVector(Iterator first, Iterator last) {
    append(first, last);
  }
  InlineVector(const InlineVector& other) { *this = other; }
  InlineVector(InlineVector&& other) noexcept { take(other); }
  ~InlineVector() { release(); }

  InlineVector& operator=(const InlineVector& other) {
    if (this == &other) return *this;
    reserve(other.size_);
    size_ = other.size_;
    // A copy of fixed size is a few moves, where one of variable size is a call.
    if (size_ <= kInline) {
      std::memcpy(static_cast<void*>(data_), other.data_, sizeof(storage_));
    } else {
      std::memcpy(static_cast<void*>(data_), other.data_, size_ * sizeof(T));
    }
    return *this;
  }
  InlineVector& operator=(InlineVector&& other) noexcept {
    if (this == &other) return *this;
    release();
    take(other);
    return *this;
  }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T* data() noexcept { return data_; }
  const T* data() const noexcept { return data_; }
  T* begin() noexcept { return data_; }
  T* end() noexcept { return data_ + size_; }
  const T* begin() const noexcept { return data_; }
  const T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t index) noexcept { return data_[index]; }
  const T& operator[](std::size_t index) const noexcept { return data_[index]; }
  T& front() noexcept { return data_[0]; }
  const T& front() const noexcept { return data_[0]; }
  T& back() noexcept { return data_[size_ - 1]; }
  const T& back() const noexcept { return data_[size_ - 1]; }

  void clear() noexcept { size_ = 0; }
  void pop_back() noexcept { --size_; }
  void push_back(T value) {
    reserve(std::size_t{size_} + 1);
    data_[size_++] = value;
  }
  template <class Iterator>
  void append(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(T(*first));
  }
  void resize(std::size_t count, T value = T()) {
    reserve(count);
    for (std::size_t i = size_; i < count; ++i) data_[i] = value;
    size_ = static_cast<std::uint32_t>(count);
  }
  T* insert(const T* position, T value) {
    const auto index = static_cast<std::size_t>(position - data_);
    push_back(value);
    std::memmove(static_cast<void*>(data_ + index + 1), data_ + index, (size_ - 1 - index) * sizeof(T));
    data_[index] = value;
    return data_ + index;
  }
  T* erase(const T* position) noexcept {
    const auto index = static_cast<std::size_t>(position - data_);
    std::memmove(static_cast<void*>(data_ + index), data_ + index + 1, (--size_ - index) * sizeof(T));
    return data_ + index;
  }

  friend bool operator==(const InlineVector& a, const InlineVector& b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (!(a.data_[i] == b.data_[i])) return false;
    }
    return true;
  }

 private:
  void reserve(std::size_t count) {
    if (count > capacity_) grow(count);
  }
  [[gnu::noinline]] void grow(std::size_t count) {
    if (count > UINT32_MAX / 2) throw std::bad_alloc();
    T* larger = static_cast<T*>(::operator new(2 * count * sizeof(T)));
    std::memcpy(static_cast<void*>(larger), data_, size_ * sizeof(T));
    release();
    data_ = larger;
    capacity_ = static_cast<std::uint32_t>(2 * count);
  }
  void release() noexcept {
    if (capacity_ > kInline) ::operator delete(data_);
  }
  void take(InlineVector& other) noexcept {
    std::memcpy(storage_, other.storage_, sizeof(storage_));
    data_ = other.capacity_ > kInline ? other.data_ : reinterpret_cast<T*>(storage_);
    size_ = other.size_;
    capacity_ = other.capacity_;
    other.data_ = reinterpret_cast<T*>(other.storage_);
    other.size_ = 0;
    other.capacity_ = kInline;
  }

  alignas(T) unsigned char storage_[kInline * sizeof(T)] = {};
  T* data_ = reinterpret_cast<T*>(storage_);
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = kInline;
};

}  // namespace detail

/// A tensor's dimensions, outermost first; empty for a scalar. It is used like a std::vector.
using Shape = detail::InlineVector<std::int64_t>;

/// The product of the dimensions. Throws InvalidArgument for a negative one, and LimitExceeded if it overflows.
WHIMBREL_API std::int64_t element_count(const Shape& shape);

/// Such as "[1, 128]".
WHIMBREL_API std::string to_string(const Shape& shape);

}  // namespace whimbrel
