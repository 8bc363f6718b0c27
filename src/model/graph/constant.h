#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "whimbrel/tensor.h"

namespace whimbrel {

class FileImage;

// A weight, or any other tensor that is fixed at load. A large one stays in the model's bytes until it is packed or
// copied, and its pages are then released, so a load holds about one copy of the weights. One thread at a time, until
// tensor() has been called.
class Constant {
 public:
  explicit Constant(Tensor tensor) : tensor_(std::move(tensor)) {}
  // From bytes inside the image.
  Constant(ElementType type, Shape shape, const std::byte* bytes, std::shared_ptr<FileImage> image);
  Constant(const Constant&) = delete;
  Constant& operator=(const Constant&) = delete;
  ~Constant();

  // A type and a shape without elements, for a model that is only described.
  static std::shared_ptr<Constant> without_data(ElementType type, Shape shape);
  bool has_no_data() const { return has_no_data_; }
  // A small one is copied as it is read, since its pages are resident from parsing anyway.
  static constexpr size_t kLargeFromBytes = 4096;
  bool is_small() const { return !has_no_data_ && tensor_.byte_size() < kLargeFromBytes; }

  ElementType type() const { return tensor_.type(); }
  const Shape& shape() const { return tensor_.shape(); }
  int64_t size() const { return tensor_.size(); }

  // The tensor, aligned and fit to keep.
  const Tensor& tensor();

  // The elements for a packer that reads them once. They may have any alignment. Unless the file stays mapped or has
  // been copied, they are good only until this is called on another constant.
  const void* unaligned_data() const { return unaligned_part(0, tensor_.byte_size()); }
  // The same for some of its bytes, which spares a packer that goes through them in order a copy of the whole.
  const void* unaligned_part(size_t offset, size_t bytes) const;
  // Whether tensor() would take no memory of the process's own.
  bool stays_mapped() const;

  // A form of this constant, such as a packing, that `make` builds once for all nodes that ask with the same key.
  template <class T, class Make>
  std::shared_ptr<const T> derived(const std::string& key, const Make& make) {
    if (const std::shared_ptr<const void> known = find_derived(key)) return std::static_pointer_cast<const T>(known);
    auto form = std::make_shared<const T>(make());
    add_derived(key, form);
    return form;
  }

 private:
  std::shared_ptr<const void> find_derived(const std::string& key) const;
  void add_derived(const std::string& key, const std::shared_ptr<const void>& form);

  Tensor tensor_;
  // The file that holds the elements. Null once they have been copied out.
  std::shared_ptr<FileImage> image_;
  bool has_no_data_ = false;
  std::vector<std::pair<std::string, std::weak_ptr<const void>>> derived_;
};

using ConstantPtr = std::shared_ptr<Constant>;

}  // namespace whimbrel
