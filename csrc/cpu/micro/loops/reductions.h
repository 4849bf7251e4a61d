// Reductions along and across rows, and the row functions that are built on them.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/math.h"

namespace ferrule::cpu::FERRULE_ISA {

struct Sum {
  static constexpr float kIdentity = 0;
  Vec operator()(Vec a, Vec b) const { return a + b; }
};

struct Min {
  static constexpr float kIdentity = kInfinity;
  Vec operator()(Vec a, Vec b) const { return minimum(a, b); }
};

struct Max {
  static constexpr float kIdentity = -kInfinity;
  Vec operator()(Vec a, Vec b) const { return maximum(a, b); }
};

// Cheaper than Max, where a NaN spoils the result by another way.
struct MaxOfNumbers {
  static constexpr float kIdentity = -kInfinity;
  Vec operator()(Vec a, Vec b) const { return at_least(a, b); }
};

template <class Body>
auto with_reduction(Reduction reduction, Body body) {
  return reduction == Reduction::kSum   ? body(Sum{})
         : reduction == Reduction::kMin ? body(Min{})
                                        : body(Max{});
}

// Combines `term(index, lanes)` over a row, in four chains to hide the latency of each.
template <class Combine, class Term>
[[gnu::always_inline]] inline float fold_row(Combine combine, int64_t count, Term term) {
  const Vec identity = splat(Combine::kIdentity);
  Vec chains[4] = {identity, identity, identity, identity};
  int64_t index = 0;
  for (; index + 4 * kLanes <= count; index += 4 * kLanes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) chains[i] = combine(chains[i], term(index + i * kLanes, kLanes));
  }
  Vec total = combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
  for (; index + kLanes <= count; index += kLanes) total = combine(total, term(index, kLanes));
  if (index < count)
    total = combine(total, first_lanes(count - index) ? term(index, count - index) : identity);
  return fold_lanes(total, combine);
}

inline float reduce_row(Reduction reduction, const float* row, int64_t count) {
  return with_reduction(reduction, [&](auto combine) {
    return fold_row(combine, count,
                    [&](int64_t i, int64_t lanes) { return load_first(row + i, lanes); });
  });
}

inline float magnitude(const float* row, int64_t count) {
  const float greatest = fold_row(MaxOfNumbers{}, count, [&](int64_t i, int64_t lanes) {
    return at_most(splat(kInfinity), absolute(load_first(row + i, lanes)));
  });
  return count == 0 ? 0 : greatest;
}

inline void reduce_columns(Reduction reduction, const float* block, int64_t rows,
                           int64_t row_stride, int64_t columns, float* result) {
  with_reduction(reduction, [&](auto combine) {
    for_each_vector(columns, [&](int64_t i, int64_t lanes) {
      store_first(result + i, splat(combine.kIdentity), lanes);
    });
    const auto add_rows = [&]<int kRows>() {
      for (; rows >= kRows; rows -= kRows, block += kRows * row_stride) {
        for_each_vector(columns, [&](int64_t i, int64_t lanes) {
          Vec total = load_first(result + i, lanes);
          unrolled<kRows>([&](int r) {
            total = combine(total, load_first(block + r * row_stride + i, lanes));
          });
          store_first(result + i, total, lanes);
        });
      }
    };
    add_rows.template operator()<4>(), add_rows.template operator()<1>();
  });
}

[[gnu::flatten]] inline Exponentials exponentiate(const float* row, int64_t count, float* result) {
  const float greatest = fold_row(
      MaxOfNumbers{}, count, [&](int64_t i, int64_t lanes) { return load_first(row + i, lanes); });
  const float shift = greatest == -kInfinity ? 0 : greatest;
  const auto exponent = [&](int64_t i, int64_t lanes) {
    return load_first(row + i, lanes) - shift;
  };
  Vec sums = {};
  int64_t done = 0;
  for (; done + kBundled * kLanes <= count; done += kBundled * kLanes) {
    const Bundle e =
        exp2_bounded(bundle_of([&](int i) { return exponent(done + i * kLanes, kLanes); }), kLog2E);
    for (int i = 0; i < kBundled; ++i) store(result + done + i * kLanes, e.at[i]);
    sums += (e.at[0] + e.at[1]) + (e.at[2] + e.at[3]);
  }
  for_each_vector(count - done, [&](int64_t i, int64_t lanes) {
    const Vec e = exp2_bounded(exponent(done + i, lanes), kLog2E);
    store_first(result + done + i, e, lanes);
    sums += first_lanes(lanes) ? e : Vec{};
  });
  return {shift, sum_lanes(sums)};
}

[[gnu::flatten]] inline float dot(const float* a, const float* b, int64_t count) {
  return fold_row(Sum{}, count, [&](int64_t i, int64_t lanes) {
    return unfused(load_first(a + i, lanes) * load_first(b + i, lanes));
  });
}

inline void scale_row(const float* row, float factor, int64_t count, float* result) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    store_first(result + i, load_first(row + i, lanes) * factor, lanes);
  });
}

// The variance is taken around the mean, in a pass of its own: a large mean must not cancel it.
inline void layer_norm(const float* row, const float* scale, const float* bias, int64_t count,
                       float epsilon, bool center, float* result) {
  const float size = static_cast<float>(count);
  const float mean = center ? reduce_row(Reduction::kSum, row, count) / size : 0;
  const float squares = fold_row(Sum{}, count, [&](int64_t i, int64_t lanes) {
    const Vec deviation = load_first(row + i, lanes) - mean;
    return deviation * deviation;
  });
  const float factor = 1 / __builtin_sqrtf(squares / size + epsilon);
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    const Vec standard = (load_first(row + i, lanes) - mean) * factor;
    store_first(result + i, standard * load_first(scale + i, lanes) + load_first(bias + i, lanes),
                lanes);
  });
}

}  // namespace ferrule::cpu::FERRULE_ISA
