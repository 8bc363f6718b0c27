// Operators that pick elements by their values.
#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <numeric>

#include "base/mix.h"
#include "cpu/convert/number_types.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// An integer that is ordered as the numbers are. Every NaN has the one largest key.
template <class T>
int64_t sort_key(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<int64_t>(double{value});
    return std::isnan(value) ? INT64_MAX : bits < 0 ? -(bits & INT64_MAX) : bits;
  } else {
    return static_cast<int64_t>(value) ^ (std::is_same_v<T, uint64_t> ? INT64_MIN : 0);
  }
}

// The same numbers in a type that C++ has.
Tensor with_plain_type(const Call& io, const Tensor& tensor) {
  if (cpu::with_number_type(tensor.type(), []<class T>() {})) return tensor;
  if (tensor.type() == ElementType::Bool) return Tensor::view(ElementType::UInt8, tensor.shape(), tensor.raw_data());
  return as_type(io, tensor, ElementType::Float32);
}

// An order whose comparisons ask now and then whether the run should stop, which cancels a long sort.
template <class Less>
auto stoppable(const Compute& compute, int64_t& steps, Less less) {
  return [&compute, &steps, less](const auto& a, const auto& b) {
    compute.check_stop_at(++steps);
    return less(a, b);
  };
}

// Copies the slices of `in` at `indices` along the split's axis.
void take_slices(const Tensor& in, AxisSplit split, std::span<const int64_t> indices, Tensor& out,
                 const Compute& compute) {
  const Mover mover(in, out);
  int64_t to = 0;
  for (int64_t line = 0; line < split.outer && out.size() > 0; ++line) {
    for (const int64_t index : indices) {
      compute.check_stop_at(to);
      mover.copy((line * split.length + index) * split.inner, to++ * split.inner, split.inner);
    }
  }
}

class TopK final : public Operator {
 public:
  explicit TopK(Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), largest_(attributes.get("largest", true)) {
    if (attributes.opset() < 10) k_ = attributes.require<int64_t>("k");
    attributes.ignore({"sorted"});  // Sorted results serve for either value.
  }

  void infer(Inference& io) const override {
    io.set_type(1, ElementType::Int64);
    io.set_type(0, io.type(0));
    Dims shape = io.shape(0);
    Dim& size = shape[attribute_axis(axis_, io.rank(0))];
    const Dims k = io.has_input(1) ? sizes_input(io, 1) : Dims{k_};
    if (k.size() != 1 || (k[0].is_number() && size.is_number() && k[0].number() > size.number())) {
      fail(ErrorCode::InvalidArgument, "k is {}, but must be one number no larger than {}", k, size);
    }
    size = checked_size(k[0]);
    for (const int i : {0, 1}) io.set_shape(i, shape);
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const int axis = attribute_axis(axis_, in.rank());
    const AxisSplit split = split_at(in.shape(), axis);
    const int64_t k = io.output_shape(0)[axis];
    Tensor values = io.has_output(0) ? io.output(0) : io.temporary(in.type(), io.output_shape(0));
    int64_t* indices = io.has_output(1) ? io.output<int64_t>(1) : nullptr;
    const Mover mover(in, values);
    const Tensor numbers = with_plain_type(io, in);
    io.compute().parallel_ranges(
        split.outer * split.inner, mover.grain(8 * split.length), [&](int64_t line, int64_t end, int) {
          const Scratch<Entry> entries = io.compute().scratch<Entry>(std::min(split.length, 2 * k + 256));
          for (; line < end; ++line) {
            const int64_t outer = line / split.inner;
            const int64_t inner = line % split.inner;
            const int64_t from = outer * split.length * split.inner + inner;
            select(io, numbers, from, split, k, entries.span());
            for (int64_t i = 0; i < k; ++i) {
              const int64_t to = (outer * k + i) * split.inner + inner;
              mover.copy(from + entries[i].second * split.inner, to);
              if (indices != nullptr) indices[to] = entries[i].second;
            }
          }
        });
  }

 private:
  // The best has the smallest key, and among equals the lowest index.
  using Entry = std::pair<int64_t, int64_t>;

  // Up to this k, the best are kept in order as they come.
  static constexpr int64_t kFewEntries = 16;

  // Leaves the best k of a line at the start of `entries`, in order. The worst of the best k so far is the bar for
  // later elements. With many, that is brought up to date whenever `entries` is full.
  void select(const Call& io, const Tensor& numbers, int64_t from, AxisSplit split, int64_t k,
              std::span<Entry> entries) const {
    int64_t steps = 0;
    const auto less = stoppable(io.compute(), steps, std::less<Entry>());
    auto end = entries.begin();
    cpu::with_number_type(numbers.type(), [&]<class T>() {
      const T* line = numbers.data<T>() + from;
      const int64_t step = split.inner;
      std::optional<Entry> bar;
      for (int64_t i = 0; i < split.length; ++i) {
        if (bar) i = next_candidate(line, step, i, split.length, line[bar->second * step], io.compute());
        if (i == split.length) break;
        io.compute().check_stop_at(++steps);
        const Entry entry{sort_key(line[i * step]) ^ (largest_ ? -1 : 0), i};
        if (bar && entry.first >= bar->first) continue;
        if (k <= kFewEntries) {
          auto place = bar ? end - 1 : end++;
          for (; place != entries.begin() && entry.first < place[-1].first; --place) *place = place[-1];
          *place = entry;
          if (end - entries.begin() < k) continue;
        } else {
          *end++ = entry;
          if (end != entries.end()) continue;
          end = keep_best(entries.begin(), end, k, less);
        }
        bar = end[-1];
      }
    });
    if (k > kFewEntries) std::sort(entries.begin(), keep_best(entries.begin(), end, k, less), less);
  }

  // Skips what is no better than `bar`, which is nearly all of a long line. It stops at a NaN, for the keys to decide.
  template <class T>
  int64_t next_candidate(const T* line, int64_t step, int64_t i, int64_t length, T bar, const Compute& compute) const {
    constexpr int64_t kBetweenChecks = 1 << 20;
    for (;; compute.check_stop()) {
      const int64_t end = std::min(length, i + kBetweenChecks);
      if (largest_) {
        while (i < end && line[i * step] <= bar) ++i;
      } else {
        while (i < end && line[i * step] >= bar) ++i;
      }
      if (i < end || i == length) return i;
    }
  }

  template <class Iterator, class Less>
  static Iterator keep_best(Iterator begin, Iterator end, int64_t k, const Less& less) {
    std::nth_element(begin, begin + k - 1, end, less);
    return begin + k;
  }

  int64_t axis_;
  bool largest_;
  int64_t k_ = 0;
};

class NonZero final : public Operator {
 public:
  explicit NonZero(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set(0, {ValueKind::Tensor, ElementType::Int64, Dims(2, Dim::unknown())});
    io.set_shape(0, {io.rank(0), Dim::unknown()});
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const bool text = in.type() == ElementType::String;
    Tensor flags = text ? io.temporary(ElementType::Bool, in.shape()) : as_type(io, in, ElementType::Bool);
    for (int64_t i = 0; text && i < in.size(); ++i) flags.data<bool>()[i] = !in.data<std::string>()[i].empty();
    const auto* set = static_cast<const uint8_t*>(flags.raw_data());
    const int64_t count = in.size() - std::count(set, set + in.size(), 0);
    auto* out = io.allocate_output(0, ElementType::Int64, {in.rank(), count}).data<int64_t>();
    Shape position(in.rank(), 0);
    for (int64_t i = 0, found = 0; found < count; ++i) {
      io.compute().check_stop_at(i);
      for (int axis = 0; set[i] != 0 && axis < in.rank(); ++axis) out[axis * count + found] = position[axis];
      found += set[i] != 0 ? 1 : 0;
      for (int axis = in.rank() - 1; axis >= 0 && ++position[axis] == in.shape()[axis]; --axis) position[axis] = 0;
    }
  }
};

// Keeps some slices along an axis or, without one, some elements of the flattened input.
class Filter : public Operator {
 public:
  explicit Filter(Attributes& attributes) : axis_(attributes.find<int64_t>("axis")) {}

  void infer(Inference& io) const override {
    for (const int i : {1, 2, 3}) io.set(i, {ValueKind::Tensor, ElementType::Int64, Dims{Dim::unknown()}});
    io.set_type(0, io.type(0));
    Dims shape = axis_ ? io.shape(0) : Dims(1);
    shape[attribute_axis(axis_.value_or(0), static_cast<int64_t>(shape.size()))] = Dim::unknown();
    io.set_shape(0, std::move(shape));
  }

 protected:
  AxisSplit split_of(const Tensor& in) const {
    return axis_ ? split_at(in.shape(), attribute_axis(*axis_, in.rank())) : AxisSplit{1, in.size(), 1};
  }

  void keep(Call& io, std::span<const int64_t> indices) const {
    const Tensor& in = io.input(0);
    Shape shape = axis_ ? in.shape() : Shape(1);
    shape[axis_ ? attribute_axis(*axis_, in.rank()) : 0] = static_cast<int64_t>(indices.size());
    if (io.has_output(0)) take_slices(in, split_of(in), indices, io.allocate_output(0, in.type(), shape), io.compute());
  }

 private:
  std::optional<int64_t> axis_;
};

class Compress final : public Filter {
 public:
  using Filter::Filter;

  void run(Call& io) const override {
    const auto* condition = reinterpret_cast<const uint8_t*>(io.input<bool>(1));
    const int64_t length = split_of(io.input(0)).length;
    const Scratch<int64_t> indices =
        io.compute().scratch<int64_t>(io.input(1).size() - std::count(condition, condition + io.input(1).size(), 0));
    size_t count = 0;
    for (int64_t i = 0; i < io.input(1).size(); ++i) {
      io.compute().check_stop_at(i);
      if (condition[i] != 0) indices[count++] = checked_index(i, length);
    }
    keep(io, indices.span().first(count));
  }
};

class Unique final : public Filter {
 public:
  explicit Unique(Attributes& attributes) : Filter(attributes), sorted_(attributes.get("sorted", true)) {}

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const AxisSplit split = split_of(in);
    const Tensor keys = in.type() == ElementType::String ? in : with_plain_type(io, in);
    Tensor inverse = io.has_output(2) ? io.allocate_output(2, ElementType::Int64, {split.length}) : Tensor();
    std::vector<Group> groups;
    if (keys.type() == ElementType::String) {
      groups = group(io, split, inverse, [&](int64_t at) { return std::string_view(keys.data<std::string>()[at]); });
    } else {
      int64_t (*key_at)(const void*, int64_t) = nullptr;
      cpu::with_number_type(keys.type(), [&]<class T>() {
        key_at = [](const void* data, int64_t at) { return sort_key(static_cast<const T*>(data)[at]); };
      });
      groups = group(io, split, inverse, [&](int64_t at) { return key_at(keys.raw_data(), at); });
    }
    const int64_t count = std::ssize(groups);
    Tensor firsts = io.has_output(1) ? io.allocate_output(1, ElementType::Int64, {count})
                                     : io.temporary(ElementType::Int64, {count});
    std::ranges::transform(groups, firsts.data<int64_t>(), &Group::first);
    if (io.has_output(3))
      std::ranges::transform(groups, io.allocate_output(3, ElementType::Int64, {count}).data<int64_t>(), &Group::count);
    keep(io, firsts.values<int64_t>());
  }

 private:
  // Of equal slices.
  struct Group {
    int64_t first;
    int64_t count;
  };

  // Its memory grows with the number of groups, and not with that of the slices.
  template <class KeyAt>
  std::vector<Group> group(const Call& io, AxisSplit split, Tensor& inverse, const KeyAt& key_at) const {
    const auto key = [&](int64_t slice, int64_t i) {
      return key_at((i / split.inner * split.length + slice) * split.inner + i % split.inner);
    };
    const int64_t width = split.outer * split.inner;
    const auto compare = [&](int64_t a, int64_t b) {
      if (width == 1) return key_at(a) <=> key_at(b);
      for (int64_t i = 0; i < width; ++i) {
        if (const auto order = key(a, i) <=> key(b, i); std::is_neq(order)) return order;
      }
      return std::strong_ordering::equal;
    };
    const auto hash = [&](int64_t slice) {
      uint64_t sum = 0;
      for (int64_t i = 0; i < width; ++i)
        sum = mix(sum, std::hash<decltype(key(0, 0))>()(width == 1 ? key_at(slice) : key(slice, i)));
      return sum;
    };

    // Open addressing, with the number of a group or -1 in each slot.
    std::vector<Group> groups;
    Scratch<int64_t> slots;
    const auto slot_of = [&](int64_t slice) -> int64_t& {
      size_t at = hash(slice);
      while (slots[at &= slots.size() - 1] >= 0 && std::is_neq(compare(groups[slots[at]].first, slice))) ++at;
      return slots[at];
    };
    for (int64_t slice = 0; slice < split.length; ++slice) {
      io.compute().check_stop_at(slice, width);
      if (2 * groups.size() >= slots.size()) {
        const size_t size = std::max<size_t>(2 * slots.size(), 16);
        slots = {};
        slots = io.compute().scratch<int64_t>(size);
        std::ranges::fill(slots.span(), -1);
        for (int64_t i = 0; i < std::ssize(groups); ++i) {
          io.compute().check_stop_at(i);
          slot_of(groups[i].first) = i;
        }
      }
      int64_t& number = slot_of(slice);
      if (number < 0) {
        number = std::ssize(groups);
        groups.push_back({slice, 0});
      }
      ++groups[number].count;
      if (io.has_output(2)) inverse.data<int64_t>()[slice] = number;
    }
    if (!sorted_) return groups;

    int64_t steps = 0;
    const auto less = [&](const Group& a, const Group& b) { return std::is_lt(compare(a.first, b.first)); };
    std::sort(groups.begin(), groups.end(), stoppable(io.compute(), steps, less));
    if (!io.has_output(2)) return groups;
    // The slots now map each group's number to its place.
    const std::span numbers = inverse.values<int64_t>();
    for (int64_t place = 0; place < std::ssize(groups); ++place) {
      io.compute().check_stop_at(place);
      slots[numbers[groups[place].first]] = place;
    }
    for (int64_t& number : numbers) {
      io.compute().check_stop_at(++steps);
      number = slots[number];
    }
    return groups;
  }

  bool sorted_;
};

}  // namespace

void add_search_ops(Registry& ops) {
  ops.add<TopK>("TopK", since(1));
  ops.add<TopK>("TopK", since(10)).inputs(2);
  ops.add<NonZero>("NonZero", since(9));
  ops.add<Compress>("Compress", since(9)).inputs(2).moves_data();
  ops.add<Unique>("Unique", since(11));
}

}  // namespace whimbrel
