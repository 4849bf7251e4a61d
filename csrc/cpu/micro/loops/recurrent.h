// One step of a recurrent layer. A tile holds every gate of a few vectors of units for a few rows,
// so the gates are applied in registers. A lone row takes more units, to keep the multipliers busy.
// Each sum runs in the same order in every tile.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/math.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int gates_of(Gating gating) {
  return gating == Gating::kLstm       ? 4
         : gating == Gating::kGru      ? 3
         : gating == Gating::kGruGates ? 2
                                       : 1;
}

// For `lanes` units from `unit` on, of one row.
template <Gating kGating>
[[gnu::always_inline]] inline void apply_gates(const RecurrentStep& step, int64_t row, int64_t unit,
                                               int64_t lanes, const Vec* sums) {
  const auto read = [&](const float* start) { return load_first(start + unit, lanes); };
  const auto write = [&](float* start, Vec x) { store_first(start + unit, x, lanes); };
  const auto given = [&](int gate) { return read(step.inputs[gate] + row * step.input_stride); };
  const auto mixed = [&](Vec update, Vec candidate) {
    const Vec previous = read(step.previous + row * step.previous_stride);
    return multiply_add(update, previous, unfused((1 - update) * tanh(candidate)));
  };
  float* const next = step.next + row * step.next_stride;
  float* const memory = step.memory + row * step.width;
  if constexpr (kGating == Gating::kLstm) {
    const Vec added = unfused(sigmoid(given(0) + sums[0]) * tanh(given(2) + sums[2]));
    write(memory, multiply_add(sigmoid(given(1) + sums[1]), read(memory), added));
    write(next, sigmoid(given(3) + sums[3]));  // for `reveal_memory`
  } else if constexpr (kGating == Gating::kGru) {
    const Vec product = sums[2] + read(step.candidate_bias);
    write(next, mixed(sigmoid(given(0) + sums[0]),
                      multiply_add(sigmoid(given(1) + sums[1]), product, given(2))));
  } else if constexpr (kGating == Gating::kGruGates) {
    write(next, sigmoid(given(0) + sums[0]));
    write(memory, sigmoid(given(1) + sums[1]) * read(step.previous + row * step.previous_stride));
  } else if constexpr (kGating == Gating::kGruCandidate) {
    write(next, mixed(read(next), given(0) + (sums[0] + read(step.candidate_bias))));
  } else {
    const Vec sum = given(0) + sums[0];
    write(next, kGating == Gating::kTanh ? tanh(sum) : at_least(sum, Vec{}));
  }
}

template <Gating kGating, int kRows, int kVectors>
void recur_tile(const RecurrentStep& step, int64_t row, int64_t vector) {
  constexpr int kGates = gates_of(kGating), kColumns = kVectors * kGates;
  constexpr bool kReadsMemory = kGating == Gating::kGruCandidate;
  const int64_t depth = step.width, stride = kReadsMemory ? depth : step.previous_stride;
  const float* const left = (kReadsMemory ? step.memory : step.previous) + row * stride;
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int64_t own = row + i / kVectors, unit = (vector + i % kVectors) * kLanes;
    unrolled<kGates>(
        [&](int gate) { __builtin_prefetch(step.inputs[gate] + own * step.input_stride + unit); });
    __builtin_prefetch(step.next + own * step.next_stride + unit, 1);
  }
  // Tiles take turns to prefetch a gate of the next units, or their first tile would wait for all.
  const int64_t next = vector + (step.backwards ? -kVectors : kVectors);
  const auto coming =
      reinterpret_cast<uintptr_t>(step.weights[row / kRows % kGates]) + next * depth * sizeof(Vec);
  Vec sums[kRows][kVectors][kGates] = {};
  for (int64_t k = 0; k < depth; ++k) {
    if (kRows > 1)
      __builtin_prefetch(reinterpret_cast<const void*>(coming + k * sizeof(Vec)), 0, 2);
    Vec weights[kColumns], x[kRows];
    // Each is loaded at its first use, and the shorter side is the one that stays in registers.
    unrolled<kRows * kColumns>([&](int at) {
      const int r = kRows < kColumns ? at % kRows : at / kColumns;
      const int i = kRows < kColumns ? at / kRows : at % kColumns;
      if (i == 0) x[r] = splat(left[r * stride + k]);
      if (r == 0)
        weights[i] = load(step.weights[i % kGates] + ((vector + i / kGates) * depth + k) * kLanes);
      Vec& sum = sums[r][i / kGates][i % kGates];
      kRows == 1 ? void(sum = multiply_add(x[r], weights[i], sum))
                 : accumulate(sum, x[r], weights[i]);
    });
  }
  Vec totals[kRows * kVectors][kGates];  // a copy, so that the sums need no address
  unrolled<kRows * kVectors * kGates>([&](int i) {
    totals[i / kGates][i % kGates] = sums[i / kGates / kVectors][i / kGates % kVectors][i % kGates];
  });
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int64_t unit = (vector + i % kVectors) * kLanes;
    apply_gates<kGating>(step, row + i / kVectors, unit, lesser(step.width - unit, kLanes),
                         totals[i]);
  }
}

// Covers `rows` by tiles of at most kRows, and `vectors` by tiles of at most kVectors.
template <Gating kGating, int kRows, int kVectors>
void recur_block(const RecurrentStep& step, int64_t row, int64_t rows, int64_t vector,
                 int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) {
      recur_block<kGating, kRows, kVectors / 2>(step, row, rows, vector,
                                                lesser(vectors, kVectors / 2));
      if (vectors <= kVectors / 2) return;
      return recur_block<kGating, kRows, kVectors / 2>(step, row, rows, vector + kVectors / 2,
                                                       vectors - kVectors / 2);
    }
  }
  // In tiles as even as can be, since one of few rows waits for its weights.
  for (; rows > 0 && parts(rows, parts(rows, kRows)) == kRows; row += kRows, rows -= kRows) {
    recur_tile<kGating, kRows, kVectors>(step, row, vector);
  }
  if constexpr (kRows > 1) {
    if (rows > 0) recur_block<kGating, kRows - 1, kVectors>(step, row, rows, vector, vectors);
  }
}

template <Gating kGating, int kRows, int kVectors>
void recur_units(const RecurrentStep& step) {
  const int64_t blocks = parts(step.end_vector - step.first_vector, kVectors);
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t vector =
        step.first_vector + (step.backwards ? blocks - 1 - block : block) * kVectors;
    recur_block<kGating, kRows, kVectors>(step, 0, step.rows, vector,
                                          lesser(step.end_vector - vector, kVectors));
  }
}

// The end of an LSTM's step. Within a tile, this would wait for the long chain of gates before it.
[[gnu::flatten]] inline void reveal_memory(const RecurrentStep& step) {
  const int64_t first = step.first_vector * kLanes;
  for (int64_t row = 0; row < step.rows; ++row) {
    float* const next = step.next + row * step.next_stride + first;
    const float* const memory = step.memory + row * step.width + first;
    for_each_vector(
        lesser(step.end_vector * kLanes, step.width) - first, [&](int64_t i, int64_t lanes) {
          store_first(next + i, load_first(next + i, lanes) * tanh(load_first(memory + i, lanes)),
                      lanes);
        });
  }
}

template <Gating kGating>
void recur_with(const RecurrentStep& step) {
  constexpr int kGates = gates_of(kGating), kVectors = kGates > 2 ? 1 : 4 / kGates;
  constexpr int kRows = (kLanes == 16 ? 24 : 12) / (kGates * kVectors);
  if (step.rows == 1) return recur_units<kGating, 1, (kGates == 3 ? 4 : 8 / kGates)>(step);
  recur_units<kGating, kRows, kVectors>(step);
}

inline void recur(Gating gating, const RecurrentStep& step) {
  constexpr void (*kByGating[])(const RecurrentStep&) = {
      recur_with<Gating::kLstm>,         recur_with<Gating::kGru>,  recur_with<Gating::kGruGates>,
      recur_with<Gating::kGruCandidate>, recur_with<Gating::kTanh>, recur_with<Gating::kRelu>};
  kByGating[static_cast<int>(gating)](step);
  if (gating == Gating::kLstm) reveal_memory(step);
}

}  // namespace ferrule::cpu::FERRULE_ISA
