// How floats are rounded to 16-bit integers for a product, and the bound on its error.
//
// Each row and each column is scaled to at most a fixed Euclidean length, and rounded. By the
// Cauchy-Schwarz inequality, no sum can then overflow 32 bits. If rounding moves the scaled row x
// by the vector d, and each weight by at most 1/2, the sum with a scaled column w errs by at most
//
//     |d| |w| + Σ |x[k] + d[k]| / 2.
//
// Rounding both to bfloat16 errs by up to 2^-7 Σ |x[k]| |w[k]|. A row is admitted only if the first
// is no more than the second for every column. The first grows with the root of the depth beside
// the second, so passes are short.
//
// Trained nets have outliers on both sides, which would make the grid coarse and the lower bound of
// gemm/error_bound.h useless. So a few in each row and column are set aside, and their terms are
// computed in float32. The bound is also applied to a row with its magnitudes clipped.
#pragma once

#include "cpu/micro/gemm/outliers.h"
#include "cpu/micro/simd/fixed_point.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

// Without VNNI, a multiplication and its addition are two instructions, and the multipliers limit
// their rate. Winograd's identity for inner products makes half of the multiplications additions:
//
//     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// It is exact, so long as a + b fits in 16 bits. The last two products are the surplus.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
constexpr bool kPairs = false;
#else
constexpr bool kPairs = true;
#endif
constexpr float kGreatestWeight = kPairs ? 14000 : 32767, kGreatestInput = kPairs ? 18767 : 32767;
constexpr int64_t kStepDepth = 4, kMaxRows = kPairs ? 4 : kTileRows;

// Rounding adds at most half the root of a pass's depth to either length.
constexpr int64_t kPassDepth = 512;
constexpr float kRowLength = 46600, kColumnLength = 46000;
static_assert((kRowLength + 16.0) * (kColumnLength + 16.0) < 0x1p31 && kPassDepth <= 1024);

constexpr float kAllowedError = 0.99f * 0x1p-7f;  // the rest is for the roundings of float32
constexpr float kThreshold = 0.4f;                // of a column's root mean square
constexpr float kWidestWeight = 0x1p30f;          // of a column, on average
constexpr float kFaintestColumn = 0x1p-110f;

// An outlier has over so many times the mean magnitude.
constexpr float kOutlyingWeight = 10, kOutlyingInput = 6;
constexpr int kMaxOutliers = 15;

// Where a row has them, or any column of a panel.
using Outliers = OutlierPlaces<kMaxOutliers>;

inline float threshold_for(int64_t depth) {
  return kThreshold * kColumnLength / __builtin_sqrtf(static_cast<float>(depth));
}

// What a packed row has in the cache line before its elements.
struct RowHeader {
  const float* source;
  float scale;
  uint32_t surplus;
  Outliers outliers;
};

// One pass of a panel. After it come [depth / 2] rows of words, and then a row of floats for each
// place that has outliers.
struct alignas(kLineBytes) RoundedPanel {
  Vec scales[kTileVectors];
  Bits surplus[kTileVectors];
  Outliers outliers;
};

constexpr int64_t words_in(int64_t depth) { return parts(depth, kStepDepth) * kStepDepth / 2; }

inline int64_t rounded_bytes(int64_t depth) {
  return sizeof(RoundedPanel) + (words_in(depth) + kMaxOutliers) * kPanelWidth * sizeof(float);
}

}  // namespace ferrule::cpu::FERRULE_ISA
