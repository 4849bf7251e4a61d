// When a quicker method is as accurate as a plain sum.
//
// A plain sum of terms x[k] w[k] errs by a small multiple of u S, where u is the unit roundoff and
// S = Σ |x[k]| |w[k]|. Paired products and Winograd's method mix terms, and so err by a small
// multiple of u |x| |w|, with the Euclidean lengths of the same two vectors. The ratio |x| |w| / S
// is the sum's condition for such a method. It is 1.6 for normal numbers, and has no limit where
// large inputs meet small weights. So each method states the greatest condition that it accepts.
//
// S is as costly as the product, but has a cheap lower bound. For any threshold t, let d be the
// vector of how far each |w[k]| falls short of t. By the Cauchy-Schwarz inequality,
//
//     S ≥ Σ |x[k]| (t - d[k]) ≥ t Σ |x[k]| - |x| |d|.
//
// The condition is therefore at most c wherever the spread of the inputs has
//
//     Σ |x[k]| / |x| ≥ (|d| + |w| / c) / t.
//
// The right side depends on the weights alone. Its greatest value over the columns is found when
// they are loaded, and each run compares it with each output's spread. An output that fails gets
// the plain sum: one with an outlier, a NaN or hardly any inputs that are not 0, and all those of
// weights that are sparse or uneven.
//
// A plain sum can be exact if its terms are, as where input and weight have no more than 24 digits
// between them. An input that short is left out of Σ |x[k]|, which keeps the bound and sends such
// sums the plain way too. So go sums of one term, and all those of weights with very few digits.
#pragma once

#include <vector>

#include "cpu/gemm/problem.h"

namespace ferrule::cpu {

constexpr double kNormalSpread = 0.8;  // of normal numbers, times the root of the depth

struct ErrorBound {
  float max_condition;  // 0 for a method that needs only the weights' range

  // Whether the method adds inputs to weights, having scaled them to `WeightSummary::typical`. A
  // column that is larger or smaller than that errs by more.
  bool adds_operands = false;

  // Whether a column's rounding depends on its place. Equal columns must tie, so there must be
  // none.
  bool varies_by_column = false;
};

// A summary for each pass over one packed float32 matrix, or none if hardly any input would meet
// the bound.
std::vector<WeightSummary> summarize(const Routines& routines, const PanelPacking& matrix,
                                     const Passes& passes, ErrorBound bound, int threads);

// Powers of two that bring each column to about the size 1, with ones up to a whole panel. There
// are none if the columns are level enough already, or are beyond the range of the bound.
std::vector<float> leveling_factors(const Routines& routines, const PanelPacking& matrix,
                                    int threads);

// One pass of one panel of such a matrix, whose `stride` is its panels' width.
PanelPacking part_of(const PanelPacking& matrix, int64_t panel, const Passes::Pass& pass);

}  // namespace ferrule::cpu
