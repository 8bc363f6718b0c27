#pragma once

#include <cstdint>

#include "base/threads/compute.h"

namespace whimbrel::cpu {

// Brings each row of [rows, channels, inner] to mean 0 and variance 1, then scales and shifts each channel. Layer
// normalisation has `inner` 1; group and instance normalisation have a row for each group of each sample.
template <class T>
struct Normalization {
  const T* in;
  T* out;  // May be `in`.
  int64_t rows;
  int64_t channels;
  int64_t inner = 1;
  // Row r uses the `channels` values from (r % groups) * channels on. Either may be null.
  const T* scale = nullptr;
  const T* bias = nullptr;
  int64_t groups = 1;
  float epsilon = 1e-5F;
  // False for RMS normalisation, which takes the mean to be 0.
  bool center = true;
  // If not null, they get a value for each row.
  T* mean = nullptr;
  T* inverse_deviation = nullptr;
};

void normalize(const Normalization<float>& job, const Compute& compute);
void normalize(const Normalization<double>& job, const Compute& compute);

// out = (in - mean) * scale + bias on [outer, channels, inner], with parameters for each channel. `out` may be `in`.
struct ChannelAffine {
  const float* mean;
  const float* scale;
  const float* bias;
};
void apply(const ChannelAffine& affine, const float* in, float* out, int64_t outer, int64_t channels, int64_t inner,
           const Compute& compute);

// For each channel of [positions, channels]: its mean, and its scale over its standard deviation.
void channel_moments(const float* in, int64_t positions, int64_t channels, const float* scale, float epsilon,
                     float* mean, float* factor, const Compute& compute);

// Instance normalisation of [samples, positions, channels]. `out` may be `in`.
void normalize_channels_last(const float* in, float* out, int64_t samples, int64_t positions, int64_t channels,
                             const float* scale, const float* bias, float epsilon, const Compute& compute);

}  // namespace whimbrel::cpu
