// Attention without the matrix of scores.
//
// A block takes 16 queries of one head, two for each warp, and passes over the keys 32 at a time.
// A lane scores one key; the warp then rescales its running softmax, and each lane adds up the
// columns of the values that it owns. Keys and then values go through one tile of shared memory,
// whose rows have an odd length so that reading a column meets no bank twice.
#pragma once

#include "cuda/device/team.h"

namespace ferrule::cuda {

constexpr int kQueriesPerWarp = 2, kQueriesPerBlock = kQueriesPerWarp * kWarps;

// Which rows get weights of 0, where softmax would make them NaN.
enum class ZeroRows { kNone, kMasked, kNan };

// One query's softmax and weighted sum so far, spread over a warp.
template <int kWidth>
struct RunningSoftmax {
  static constexpr int kColumns = (kWidth + kWarp - 1) / kWarp;  // for each lane

  // Takes in the warp's scores, and returns this lane's weight. Once a score has been NaN or +inf
  // the weights are all 0, but still multiply the values, which may be NaN themselves.
  float weigh(float score) {
    const float highest = scalar::maximum(top, warp_total(score, Max{}));
    const bool usable = highest > scalar::lowest<float>() && highest < scalar::highest<float>();
    const float weight = usable ? std::exp(score - highest) : 0;
    const float decay = usable ? std::exp(top - highest) : 0;
    top = highest;
    total = total * decay + warp_total(weight, Sum{});
#pragma unroll
    for (float& sum : sums) sum *= decay;
    return weight;
  }

  float result(int column, ZeroRows zero_rows) const {
    const bool masked = top == scalar::lowest<float>();
    const bool zeroed = zero_rows == ZeroRows::kNan || (zero_rows == ZeroRows::kMasked && masked);
    return total == 0 && zeroed ? sums[column] : sums[column] / total;
  }

  float top = scalar::lowest<float>(), total = 0, sums[kColumns] = {};
};

// Rows of a matrix from `first` on, and zeros beyond its end.
template <int kColumns, int kRows, int kPitch>
void stage(float (&tile)[kRows][kPitch], const View<const float, 2>& matrix, Index first) {
  for (int i = threadIdx.x; i < kRows * kColumns; i += kThreads) {
    const int row = i / kColumns, column = i % kColumns;
    tile[row][column] = first + row < matrix.shape[0] ? matrix(first + row, column) : 0;
  }
}

// kDepth is the length of a query or key, and kWidth that of a value. There may be one bias.
template <int kDepth, int kWidth, int kRank, class... Bias>
void attention(float scale, ZeroRows zero_rows, View<float, kRank> results,
               View<const float, kRank> queries, View<const float, kRank> keys,
               View<const float, kRank> values, Bias... bias) {
  using Softmax = RunningSoftmax<kWidth>;
  constexpr int kPadded = Softmax::kColumns * kWarp;
  __shared__ float asking[kQueriesPerBlock][kDepth];
  __shared__ float tile[kWarp][(kDepth > kPadded ? kDepth : kPadded) | 1];
  const int lane = threadIdx.x % kWarp, own = threadIdx.x / kWarp * kQueriesPerWarp;
  const Index rows = results.shape[kRank - 2], length = keys.shape[kRank - 2];
  const Index blocks = ceil_div(rows, kQueriesPerBlock);
  for (Index n = blockIdx.x; n < results.shape.count(kRank - 2) * blocks; n += gridDim.x) {
    const Point<kRank> head = results.shape.position(n / blocks, kRank - 2);
    const Index first = n % blocks * kQueriesPerBlock;
    stage<kDepth>(asking, queries.matrix(head), first);
    Softmax softmax[kQueriesPerWarp];
    for (Index start = 0; start < length; start += kWarp) {
      stage<kDepth>(tile, keys.matrix(head), start);
      __syncthreads();
      float weights[kQueriesPerWarp];
#pragma unroll
      for (int q = 0; q < kQueriesPerWarp; ++q) {
        float score = 0;
#pragma unroll 16
        for (int i = 0; i < kDepth; ++i) score = std::fma(asking[own + q][i], tile[lane][i], score);
        score *= scale;
        const bool exists = first + own + q < rows && start + lane < length;
        if (exists) ((score += bias.matrix(head)(first + own + q, start + lane)), ...);
        weights[q] = softmax[q].weigh(exists ? score : scalar::lowest<float>());
      }
      __syncthreads();
      stage<kWidth>(tile, values.matrix(head), start);
      __syncthreads();
#pragma unroll 8
      for (int key = 0; key < kWarp; ++key) {
#pragma unroll
        for (int q = 0; q < kQueriesPerWarp; ++q) {
          const float weight = shuffled(
              weights[q], [=](unsigned word) { return __shfl_sync(kWholeWarp, word, key); });
#pragma unroll
          for (int i = 0; i < Softmax::kColumns; ++i) {
            softmax[q].sums[i] = std::fma(weight, tile[key][i * kWarp + lane], softmax[q].sums[i]);
          }
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int q = 0; q < kQueriesPerWarp; ++q) {
#pragma unroll
      for (int i = 0; i < Softmax::kColumns; ++i) {
        if (first + own + q >= rows || i * kWarp + lane >= kWidth) continue;
        results.matrix(head)(first + own + q, i * kWarp + lane) =
            length == 0 ? 0 : softmax[q].result(i, zero_rows);
      }
    }
  }
}

}  // namespace ferrule::cuda
