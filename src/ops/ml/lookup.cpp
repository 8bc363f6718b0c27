#include "ops/ml/lookup.h"

#include <bit>
#include <cmath>

#include "ops/operator.h"

namespace whimbrel {
namespace {

int64_t number_key(const Tensor& tensor, int64_t index) {
  int64_t key = 0;
  with_type<int64_t, int32_t, int16_t, float, double>(tensor.type(), [&]<class T>() {
    const T value = tensor.data<T>()[index];
    if constexpr (std::is_integral_v<T>) {
      key = value;
    } else {
      key = std::isnan(value) ? -1 : std::bit_cast<int64_t>(value + 0.0);  // The sum turns -0 into 0.
    }
  });
  return key;
}

int64_t position_in(const auto& map, const auto& key) {
  const auto found = map.find(key);
  return found == map.end() ? -1 : found->second;
}

}  // namespace

KeyIndex::KeyIndex(const Tensor& keys) {
  for (int64_t i = 0; i < keys.size(); ++i) {
    (keys.type() == ElementType::String ? strings_[keys.data<std::string>()[i]] : numbers_[number_key(keys, i)]) = i;
  }
}

int64_t KeyIndex::find(const Tensor& probes, int64_t index) const {
  return probes.type() == ElementType::String ? position_in(strings_, probes.data<std::string>()[index])
                                              : position_in(numbers_, number_key(probes, index));
}

}  // namespace whimbrel
