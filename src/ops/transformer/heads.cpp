#include "ops/transformer/heads.h"

#include <algorithm>
#include <cmath>

namespace whimbrel {

int64_t read_head_count(Attributes& attributes, std::string_view name, bool required) {
  const auto count = required ? attributes.require<int64_t>(name) : attributes.get<int64_t>(name, 0);
  if (count < (required ? 1 : 0) || count > INT32_MAX) {
    fail(ErrorCode::InvalidModel, "attribute '{}' is {}, which is no number of heads", name, count);
  }
  return count;
}

Dim head_depth(Dim width, int64_t heads) {
  if (heads == 0) fail(ErrorCode::InvalidModel, "an input of rank 3 needs an attribute that gives its number of heads");
  if (differ(width / heads * heads, width)) {
    fail(ErrorCode::InvalidArgument, "a width of {} does not divide into {} heads", width, heads);
  }
  return width / heads;
}

Dims head_shape(const Inference& io, int index, int64_t heads) {
  Dims shape = shape_of_rank(io, index, 3, 4);
  if (shape.size() == 3) return {shape[0], heads, shape[1], head_depth(shape[2], heads)};
  if (heads != 0) unify(shape[1], heads, "the numbers of heads in an input and in the attribute");
  return shape;
}

void expect_attendable(const Dims& q, const Dims& k, const Dims& v) {
  unify(unify(q[0], k[0], "the batch sizes of the queries and the keys"), v[0],
        "the batch sizes of the keys and the values");
  unify(k[1], v[1], "the numbers of key heads and of value heads");
  unify(k[2], v[2], "the numbers of keys and of values");
  unify(q[3], k[3], "the depths of the queries and the keys");
  if (k[1] == 0 || differ(q[1] / k[1] * k[1], q[1])) {
    fail(ErrorCode::InvalidArgument, "{} query heads cannot share {} key heads", q[1], k[1]);
  }
}

Dims appended_shape(const Dims& past, const Dims& fresh) {
  if (past.size() != 4 || differ(past[0], fresh[0]) || differ(past[1], fresh[1]) || differ(past[3], fresh[3])) {
    fail(ErrorCode::InvalidArgument, "a cache has shape {}, but must be [{}, {}, past, {}]", past, fresh[0], fresh[1],
         fresh[3]);
  }
  return {fresh[0], fresh[1], past[2] + fresh[2], fresh[3]};
}

ElementType single_or_half(const Inference& io, int index) {
  const ElementType type = io.type(index);
  if (type != ElementType::Float32 && !is_half(type)) unsupported_type(type);
  return type;
}

template <class T>
Heads<T>::Heads(const Tensor& tensor, int64_t heads)
    : Heads(tensor.rank() == 4 ? Heads(tensor.data<T>(), tensor.shape()) : Heads(tensor, heads, 0, tensor.shape()[2])) {
}

template <class T>
Heads<T>::Heads(const Tensor& tensor, int64_t heads, int64_t first, int64_t width)
    : shape{tensor.shape()[0], heads, tensor.shape()[1], width / heads},
      view{tensor.data<T>() + (tensor.size() > 0 ? first : 0), length() * tensor.shape()[2], shape[3],
           tensor.shape()[2], 1} {}

template <class T>
Heads<T>::Heads(const T* dense, const Shape& sizes)
    : shape(sizes), view{dense, sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1} {}

template <class T>
cpu::AttentionOf<T> attention_problem(Call& io, const Heads<T>& q, const Heads<T>& k, const Heads<T>& v, float scale) {
  return {.batches = q.shape[0],
          .heads = q.shape[1],
          .kv_heads = k.shape[1],
          .queries = q.length(),
          .keys = k.length(),
          .key_depth = q.shape[3],
          .value_depth = v.shape[3],
          .q = q.view,
          .k = k.view,
          .v = v.view,
          .out = Heads<T>(io.output(0), q.shape[1]).writable(),
          .scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<T>(std::max<int64_t>(q.shape[3], 1)))};
}

void prepare_attention(Preparation& load) {
  load.report_precision(load.precision() == Precision::BFloat16 ? Precision::BFloat16 : Precision::Float32,
                        ElementType::Undefined);
}

template <class T>
void attend(Call& io, const cpu::AttentionOf<T>& problem, cpu::ScoreStage stage) {
  io.count_flops(2 * problem.batches * problem.heads * problem.queries * problem.keys *
                 (problem.key_depth + problem.value_depth));
  if constexpr (std::is_same_v<T, float>) {
    cpu::Attention rounded = problem;
    rounded.allow_bfloat16 = io.precision() == Precision::BFloat16;
    if (!io.has_output(3)) return cpu::attention(rounded, io.compute());
  }
  io.mark_generic();
  cpu::plain_attention(problem, stage, io.has_output(3) ? io.output<T>(3) : nullptr, io.compute());
}

template struct Heads<float>;
template struct Heads<double>;
template cpu::AttentionOf<float> attention_problem(Call&, const Heads<float>&, const Heads<float>&, const Heads<float>&,
                                                   float);
template cpu::AttentionOf<double> attention_problem(Call&, const Heads<double>&, const Heads<double>&,
                                                    const Heads<double>&, float);
template void attend(Call&, const cpu::AttentionOf<float>&, cpu::ScoreStage);
template void attend(Call&, const cpu::AttentionOf<double>&, cpu::ScoreStage);

}  // namespace whimbrel
