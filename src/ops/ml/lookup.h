#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "whimbrel/tensor.h"

namespace whimbrel {

template <class T>
Tensor list_tensor(const std::vector<T>& values) {
  return Tensor::from({static_cast<int64_t>(values.size())}, values);
}

// Finds an element among some keys: strings, integers, or floats, of which all NaNs are equal.
class KeyIndex {
 public:
  KeyIndex() = default;
  // Of equal keys the last counts.
  explicit KeyIndex(const Tensor& keys);

  // The position of element `index` of `probes` among the keys, or -1. The probes must be of the keys' kind.
  int64_t find(const Tensor& probes, int64_t index) const;

 private:
  std::unordered_map<std::string, int64_t> strings_;
  std::unordered_map<int64_t, int64_t> numbers_;
};

}  // namespace whimbrel
