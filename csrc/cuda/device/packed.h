// Weights that stay in 2, 4 or 8 bits: a product with a few rows, which is bound by reading them,
// and their expansion for a library's product with many.
#pragma once

#include "cuda/device/team.h"

namespace ferrule::cuda {

// `codes` are [columns, bytes], and `scales` and `zeros` [columns, blocks]. A run of kRun weights
// lies within one block, and is whole bytes or else a single weight.
template <int kBits, int kRun, class Codes, class Scales, class Zeros>
struct PackedWeights {
  static constexpr int kLength = kRun, kPerByte = 8 / kBits;

  Run<float, kRun> read(Index column, Index first) const {
    constexpr int kBytes = (kRun + kPerByte - 1) / kPerByte;
    const auto bytes = codes.template read<uint8_t, kBytes>({{column, first / kPerByte}});
    const float scale = scales(column, first / block), zero = zeros(column, first / block);
    Run<float, kRun> weights;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const int place = kRun == 1 ? first % kPerByte : i % kPerByte;
      const uint32_t code = bytes.at[i / kPerByte] >> place * kBits & ((1 << kBits) - 1);
      // As the last bits of 2^23, which is several times quicker than a conversion.
      weights.at[i] = (std::bit_cast<float>(0x4b00'0000 | code) - 0x1p23f - zero) * scale;
    }
    return weights;
  }

  Codes codes;
  Scales scales;
  Zeros zeros;
  Index block;
};

template <int kBits, int kRun, class Codes, class Scales, class Zeros>
auto packed(Codes codes, Scales scales, Zeros zeros, Index block) {
  return PackedWeights<kBits, kRun, Codes, Scales, Zeros>{codes, scales, zeros, block};
}

// `result` is [columns, depth].
template <class Result, class Weights>
void unpack(Result result, Weights weights) {
  for_each_position<Weights::kLength>(
      result.shape, [&](Point<2> at) { result.write(at, weights.read(at[0], at[1])); });
}

constexpr int kColumnsPerWarp = 4;  // which share each load of the left row

// A warp takes one row of `left` and a few columns. Other rows find those in the cache.
template <class Result, class Left, class Weights>
void multiply_packed(Result result, Left left, Weights weights) {
  using Warp = Team<kWarp>;
  constexpr int kRun = Weights::kLength;
  const Index rows = result.shape[0], columns = result.shape[1];
  Warp::for_each_line(rows * ceil_div(columns, kColumnsPerWarp), [&](Index item, bool writes) {
    const Index row = item % rows, first = item / rows * kColumnsPerWarp;
    float sums[kColumnsPerWarp] = {};
#pragma unroll 4
    for (Index k = Warp::member() * kRun; k < left.shape[1]; k += kWarp * kRun) {
      const auto x = left.template read<float, kRun>({{row, k}});
#pragma unroll
      for (int i = 0; i < kColumnsPerWarp; ++i) {
        const auto w = weights.read(scalar::minimum(first + i, columns - 1), k);
#pragma unroll
        for (int j = 0; j < kRun; ++j) sums[i] = std::fma(x.at[j], w.at[j], sums[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kColumnsPerWarp; ++i) {
      const float sum = Warp::total(sums[i], Sum{});
      if (writes && Warp::member() == i && first + i < columns) result(row, first + i) = sum;
    }
  });
}

}  // namespace ferrule::cuda
