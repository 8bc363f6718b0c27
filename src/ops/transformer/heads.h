// What the attention operators share: tensors seen as heads, and the call of the kernel.
#pragma once

#include <string_view>

#include "cpu/attention/attention.h"
#include "ops/operator.h"
#include "ops/shape_rules.h"

namespace whimbrel {

// A positive number of heads. Without `required` it is 0 where the attribute is absent.
int64_t read_head_count(Attributes& attributes, std::string_view name, bool required = true);

// The size of each of `heads` equal parts of a width.
Dim head_depth(Dim width, int64_t heads);

// [batch, heads, length, depth] for an input of that shape, or of shape [batch, length, heads * depth].
Dims head_shape(const Inference& io, int index, int64_t heads);

// Throws unless queries, keys and values of these head shapes go together.
void expect_attendable(const Dims& q, const Dims& k, const Dims& v);

// The head shape of a past cache with new rows appended.
Dims appended_shape(const Dims& past, const Dims& fresh);

// Throws UnsupportedOperator unless the input is float32, or a half type that runs as such.
ElementType single_or_half(const Inference& io, int index);

// Elements in the order [batch, heads, length, depth], wherever they lie.
template <class T>
struct Heads {
  // A tensor that head_shape() accepts.
  Heads(const Tensor& tensor, int64_t heads);
  // `width` of the columns of [batch, length, columns], from `first` on.
  Heads(const Tensor& tensor, int64_t heads, int64_t first, int64_t width);
  Heads(const T* dense, const Shape& sizes);

  int64_t length() const { return shape[2]; }
  cpu::HeadView<T> writable() const {
    return {const_cast<T*>(view.data), view.batch_stride, view.head_stride, view.row_stride, 1};
  }

  Shape shape;
  cpu::HeadView<const T> view;
};

// A tensor of rank 4 at most, broadcast over [batch, head, row, column].
template <class T>
cpu::HeadView<const T> broadcast_view(const Tensor& tensor) {
  const Shape strides = broadcast_strides(tensor.shape(), 4);
  return {tensor.data<T>(), strides[0], strides[1], strides[2], strides[3]};
}

// The sizes and views of attention into output 0. A `scale` of 0 stands for the inverse root of the depth.
template <class T>
cpu::AttentionOf<T> attention_problem(Call& io, const Heads<T>& q, const Heads<T>& k, const Heads<T>& v, float scale);

// Reports the node's precision, which attend() follows.
void prepare_attention(Preparation& load);

// Runs it, and gives output 3, where that exists, the scores of `stage`.
template <class T>
void attend(Call& io, const cpu::AttentionOf<T>& problem, cpu::ScoreStage stage);

}  // namespace whimbrel
