// The operators that look values up, and those that make or take maps.
#include <algorithm>
#include <array>
#include <numeric>

#include "cpu/convert/convert.h"
#include "ops/control/pieces.h"
#include "ops/ml/lookup.h"
#include "ops/ml/scores.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// The first of these attributes that is there: a list of strings, of integers or of floats, or a tensor.
Tensor read_list(Attributes& attributes, const std::string& strings, const std::string& integers,
                 const std::string& floats = {}, const std::string& tensor = {}) {
  const std::array lists{list_tensor(attributes.get<Strings>(strings, {})),
                         list_tensor(attributes.get<Ints>(integers, {})),
                         list_tensor(attributes.get<Floats>(floats, {})), attributes.get<Tensor>(tensor, {})};
  const auto* given = std::find_if(lists.begin(), lists.end(), [](const Tensor& list) { return list.size() > 0; });
  if (given == lists.end()) fail(ErrorCode::InvalidModel, "attribute '{}', or one in its place, is missing", integers);
  return *given;
}

Tensor read_default(Attributes& attributes, ElementType type) {
  const auto text = attributes.get<std::string>("default_string", "_Unused");
  const auto integer = attributes.get<int64_t>("default_int64", -1);
  const float real = attributes.get("default_float", -0.0F);
  const Tensor listed = type == ElementType::String ? list_tensor(Strings{text})
                        : is_integer(type)          ? list_tensor(Ints{integer})
                                                    : list_tensor(Floats{real});
  const Tensor given = attributes.get("default_tensor", listed);
  expect_values("default_tensor", given.size(), 1);
  Tensor result(type, {1});
  cpu::convert(given, result, Compute());
  return result;
}

struct Mapping {
  Mapping(Attributes& attributes, const Tensor& keys, Tensor all_values)
      : key_type(keys.type()),
        index(keys),
        values(std::move(all_values)),
        fallback(read_default(attributes, values.type())) {
    if (keys.size() != values.size())
      fail(ErrorCode::InvalidModel, "it has {} keys, but {} values", keys.size(), values.size());
  }

  ElementType key_type;
  KeyIndex index;
  Tensor values;
  Tensor fallback;
};

// LabelEncoder and CategoryMapper. The older forms map either way between strings and integers.
class Encoder final : public Operator {
 public:
  enum class Form { KeysAndValues, Categories, Classes };

  Encoder(Attributes& attributes, Form form) {
    if (form == Form::KeysAndValues) {
      const auto list = [&](const std::string& name) {
        return read_list(attributes, name + "_strings", name + "_int64s", name + "_floats", name + "_tensor");
      };
      mappings_.emplace_back(attributes, list("keys"), list("values"));
      return;
    }
    const auto strings = attributes.require<Strings>(form == Form::Categories ? "cats_strings" : "classes_strings");
    Ints integers(strings.size());
    std::iota(integers.begin(), integers.end(), 0);
    if (form == Form::Categories) integers = attributes.require<Ints>("cats_int64s");
    mappings_.emplace_back(attributes, list_tensor(strings), list_tensor(integers));
    mappings_.emplace_back(attributes, list_tensor(integers), list_tensor(strings));
  }

  void infer(Inference& io) const override {
    io.set_type(0, mapping_for(io.type(0)).values.type());
    io.set_shape(0, io.shape(0));
  }

  void run(Call& io) const override {
    const Mapping& mapping = mapping_for(io.input(0).type());
    Tensor& out = io.output(0);
    const Mover known(mapping.values, out);
    const Mover unknown(mapping.fallback, out);
    for (int64_t i = 0; i < out.size(); ++i) {
      io.compute().check_stop_at(i);
      const int64_t position = mapping.index.find(io.input(0), i);
      position < 0 ? unknown.copy(0, i) : known.copy(position, i);
    }
  }

 private:
  const Mapping& mapping_for(ElementType type) const {
    for (const Mapping& mapping : mappings_) {
      if (mapping.key_type == type) return mapping;
    }
    fail(ErrorCode::InvalidModel, "the input has type {}, but the keys have type {}", type, mappings_[0].key_type);
  }

  std::vector<Mapping> mappings_;
};

class OneHotEncoder final : public Operator {
 public:
  explicit OneHotEncoder(Attributes& attributes)
      : categories_(read_list(attributes, "cats_strings", "cats_int64s")),
        index_(categories_),
        allows_unknown_(attributes.get("zeros", true)) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Float32);
    Dims shape = io.shape(0);
    shape.push_back(categories_.size());
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const Tensor values = as_type(io, io.input(0), categories_.type());
    auto* out = io.output<float>(0);
    std::fill_n(out, io.output(0).size(), 0.0F);
    for (int64_t i = 0; i < values.size(); ++i) {
      io.compute().check_stop_at(i);
      const int64_t position = index_.find(values, i);
      if (position < 0 && !allows_unknown_) fail(ErrorCode::InvalidArgument, "element {} is of no known category", i);
      if (position >= 0) out[i * categories_.size() + position] = 1;
    }
  }

 private:
  Tensor categories_;
  KeyIndex index_;
  bool allows_unknown_;
};

// A [1, width] row that holds `filler`, except for each value at the position that `place` gives it, if any.
Tensor scatter_row(const Call& io, const Tensor& values, int64_t width, const Tensor& filler,
                   FunctionRef<int64_t(int64_t)> place) {
  Tensor row = io.temporary(values.type(), {1, width});
  fill_with(filler, row, io.compute());
  const Mover mover(values, row);
  for (int64_t i = 0; i < values.size(); ++i) {
    if (const int64_t position = place(i); position >= 0 && position < width) mover.copy(i, position);
  }
  return row;
}

class DictVectorizer final : public Operator {
 public:
  explicit DictVectorizer(Attributes& attributes)
      : vocabulary_(read_list(attributes, "string_vocabulary", "int64_vocabulary")), index_(vocabulary_) {}

  void infer(Inference& io) const override {
    io.set(0, {ValueKind::Tensor, io.facts(0).type, Dims{1, vocabulary_.size()}});
  }

  void run(Call& io) const override {
    const Tensor keys = as_type(io, io.value(0).map_keys(), vocabulary_.type());
    const Tensor& values = io.value(0).map_values();
    io.set_output(0, scatter_row(io, values, vocabulary_.size(), Tensor(values.type(), {1}),
                                 [&](int64_t i) { return index_.find(keys, i); }));
  }

 private:
  Tensor vocabulary_;
  KeyIndex index_;
};

class CastMap final : public Operator {
 public:
  explicit CastMap(Attributes& attributes)
      : type_(std::array{
            ElementType::Float32, ElementType::String,
            ElementType::Int64}[attributes.choice<size_t>("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})]),
        by_key_(attributes.choice<bool>("map_form", {"DENSE", "SPARSE"})),
        width_(attributes.get<int64_t>("max_map", 1)) {}

  void infer(Inference& io) const override { io.set(0, {ValueKind::Tensor, type_, Dims{1, Dim::unknown()}}); }

  void run(Call& io) const override {
    const std::span keys = io.value(0).map_keys().values<int64_t>();
    Ints sorted(keys.begin(), keys.end());
    std::sort(sorted.begin(), sorted.end());
    const auto place = [&](int64_t i) {
      return by_key_ ? keys[i] : std::lower_bound(sorted.begin(), sorted.end(), keys[i]) - sorted.begin();
    };
    const Tensor zero = as_type(io, list_tensor(Ints{0}), type_);
    io.set_output(0, scatter_row(io, as_type(io, io.value(0).map_values(), type_), by_key_ ? width_ : std::ssize(keys),
                                 zero, place));
  }

 private:
  ElementType type_;
  bool by_key_;
  int64_t width_;
};

class ZipMap final : public Operator {
 public:
  explicit ZipMap(Attributes& attributes) : labels_(read_labels(attributes, "classlabels_int64s")) {}

  void infer(Inference& io) const override { io.set(0, {ValueKind::Sequence}); }

  void run(Call& io) const override {
    const Shape& shape = io.input(0).shape();
    if (shape.empty() || shape.size() > 2 || shape.back() != labels_.size()) {
      fail(ErrorCode::InvalidArgument, "the input has shape {}, but there are {} labels", shape, labels_.size());
    }
    const Tensor scores = feature_rows(io, ElementType::Float32);
    std::vector<Value> maps;
    for (int64_t row = 0; row < scores.shape()[0]; ++row) maps.push_back(Value::map(labels_, pick(io, scores, 0, row)));
    io.set_output(0, Value::sequence(std::move(maps)));
  }

 private:
  Tensor labels_;
};

}  // namespace

void add_encoder_ops(Registry& ops) {
  ops.add<Encoder>("ai.onnx.ml.LabelEncoder", since(1), Encoder::Form::Classes);
  ops.add<Encoder>("ai.onnx.ml.LabelEncoder", since(2), Encoder::Form::KeysAndValues);
  ops.add<Encoder>("ai.onnx.ml.CategoryMapper", since(1), Encoder::Form::Categories);
  ops.add<OneHotEncoder>("ai.onnx.ml.OneHotEncoder", since(1));
  ops.add<DictVectorizer>("ai.onnx.ml.DictVectorizer", since(1)).dynamic();
  ops.add<CastMap>("ai.onnx.ml.CastMap", since(1)).dynamic();
  ops.add<ZipMap>("ai.onnx.ml.ZipMap", since(1)).dynamic();
}

}  // namespace whimbrel
