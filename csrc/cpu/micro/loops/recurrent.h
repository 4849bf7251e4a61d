// One step of a recurrent layer, a block of units at a time. A column is one gate's weights for one
// vector of units. Tiles of any shape sum a block's columns into the L1 cache, each sum in the same
// order, and the gates are then applied to those.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/math.h"
#include "cpu/micro/simd/tile.h"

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

// A block's columns are whole units with any number of gates.
constexpr int kBlockColumns = 12, kBlockRows = 36;
constexpr int kStateSums = kTileRows * kTileVectors, kTallestState = 6;

struct StateProduct {
  const float* left;
  int64_t stride, depth;
  const float* const* columns;
  Vec (*sums)[kBlockColumns];
  int64_t first;     // of the columns
  uintptr_t coming;  // a column to prefetch
};

template <int kRows, int kColumns>
void multiply_state(const StateProduct& given) {
  const StateProduct product = given;
  const float* const* const columns = product.columns + product.first;
  Vec sums[kRows * kColumns] = {};
  for (int64_t k = 0; k < product.depth; ++k) {
    if (kRows > 1)
      __builtin_prefetch(reinterpret_cast<const void*>(product.coming + k * sizeof(Vec)), 0, 2);
    Vec weights[kColumns], x[kRows];
    // Each is loaded at its first use, and the shorter side is the one that stays in registers.
    unrolled<kRows * kColumns>([&](int at) {
      const int r = kRows < kColumns ? at % kRows : at / kColumns;
      const int i = kRows < kColumns ? at / kRows : at % kColumns;
      if (i == 0) x[r] = splat(product.left[r * product.stride + k]);
      if (r == 0) weights[i] = load(columns[i] + k * kLanes);
      Vec& sum = sums[r * kColumns + i];
      kRows == 1 ? void(sum = multiply_add(x[r], weights[i], sum))
                 : accumulate(sum, x[r], weights[i]);
    });
  }
  unrolled<kRows * kColumns>(
      [&](int at) { product.sums[at / kColumns][product.first + at % kColumns] = sums[at]; });
}

struct StateTile {
  int64_t columns;
  void (*multiply)(const StateProduct&);
};

// The tile that is as wide as one of `tallest` rows can be, or narrower if `columns` are few.
template <int kRows = 2, int kColumns = 6>
StateTile state_tile(int64_t rows, int64_t tallest, int64_t columns) {
  constexpr int kNarrower = kColumns - (kColumns > 4 ? 2 : 1);
  if constexpr (kRows < kTallestState) {
    if (rows > kRows) return state_tile<kRows + 1, kColumns>(rows, tallest, columns);
  }
  if constexpr (kRows * kColumns > kStateSums) {
    return state_tile<kRows, kNarrower>(rows, tallest, columns);
  } else {
    if constexpr (kColumns > 2) {
      if (tallest * kColumns > kStateSums || columns <= kNarrower)
        return state_tile<kRows, kNarrower>(rows, tallest, columns);
    }
    return {kColumns, multiply_state<kRows, kColumns>};
  }
}

// In tiles as even as can be, since one of few rows waits for its weights. They take turns to
// prefetch a column of the next ones, or their first tile would wait for all.
inline void multiply_block(StateProduct block, int64_t rows, int64_t columns, auto prefetch) {
  const int64_t tiles = parts(rows, kTallestState), tallest = tiles > 1 ? parts(rows, tiles) : rows;
  for (int64_t width = 0; block.first < columns; block.first += width) {
    StateProduct product = block;
    for (int64_t tile = 0, height; tile < tiles; ++tile) {
      height = tallest - (tile < tiles * tallest - rows);
      const StateTile chosen = state_tile(height, tallest, columns - block.first);
      width = chosen.columns;
      product.coming =
          reinterpret_cast<uintptr_t>(block.columns[block.first + width + lesser(tile, width - 1)]);
      for (int64_t column = block.first; column < lesser(block.first + width, columns); ++column) {
        for (int64_t r = 0; r < height; ++r) {
          prefetch(product.sums - block.sums + r, column);
          asm volatile("");  // or GCC drops a loop that only prefetches
        }
      }
      chosen.multiply(product);
      product.left += height * block.stride, product.sums += height;
    }
  }
}

// The end of an LSTM's step. Within a block, this would wait for the long chain of gates before it.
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

// A lone row is bound by reading the weights. Its block is one tile, if it can be of no more
// columns than the L1 cache has ways.
template <Gating kGating, bool kLone>
[[gnu::flatten, gnu::noinline]] void recur_rows(const RecurrentStep& step) {
  constexpr int kGates = gates_of(kGating), kColumns = kLone && kGates != 3 ? 8 : kBlockColumns;
  constexpr int kVectors = kColumns / kGates;
  constexpr bool kReadsMemory = kGating == Gating::kGruCandidate;
  const int64_t depth = step.width, stride = kReadsMemory ? depth : step.previous_stride;
  const float* const left = kReadsMemory ? step.memory : step.previous;
  const int64_t blocks = parts(step.end_vector - step.first_vector, kVectors);
  const int64_t all = kLone ? 1 : step.rows, bands = parts(all, kBlockRows);
  const auto first_vector = [&](int64_t block) {
    return step.first_vector + (step.backwards ? blocks - 1 - block : block) * kVectors;
  };
  // Those of a block and of the next. Past the last unit they repeat it.
  const float* columns[2 * kBlockColumns];
  const auto list_columns = [&](int64_t block, const float** list) {
    unrolled<kColumns>([&](int i) {
      const int64_t vector = lesser(first_vector(block) + i / kGates, step.end_vector - 1);
      list[i] = step.weights[i % kGates] + vector * depth * kLanes;
    });
  };
  Vec sums[kBlockRows][kBlockColumns];
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t first = first_vector(block), vectors = lesser(kVectors, step.end_vector - first);
    list_columns(block, columns);
    if (!kLone) list_columns(lesser(block + 1, blocks - 1), columns + kBlockColumns);
    for (int64_t band = 0; band < bands; ++band) {
      const int64_t row = all * band / bands, rows = all * (band + 1) / bands - row;
      // What the gates will read and write for a sum.
      const auto prefetch = [&](int64_t r, uint64_t column) __attribute__((always_inline)) {
        const int64_t unit = (first + column / kGates) * kLanes, gate = column % kGates;
        __builtin_prefetch(step.inputs[gate] + (row + r) * step.input_stride + unit);
        if (gate == 0) __builtin_prefetch(step.next + (row + r) * step.next_stride + unit, 1);
      };
      const StateProduct product = {left + row * stride, stride, depth, columns, sums, 0, 0};
      if constexpr (kLone) {
#pragma GCC unroll 12
        for (int column = 0; column < kColumns; ++column) prefetch(0, column);
        2 * vectors > kVectors ? multiply_state<1, kColumns>(product)
                               : multiply_state<1, kColumns / 2>(product);
      } else {
        multiply_block(product, rows, vectors * kGates, prefetch);
      }
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t v = 0, unit = first * kLanes; v < vectors; ++v, unit += kLanes) {
          apply_gates<kGating>(step, row + r, unit, lesser(step.width - unit, kLanes),
                               sums[r] + v * kGates);
        }
      }
    }
  }
}

template <Gating kGating>
void recur_with(const RecurrentStep& step) {
  step.rows == 1 ? recur_rows<kGating, true>(step) : recur_rows<kGating, false>(step);
  if (kGating == Gating::kLstm) reveal_memory(step);
}

inline void recur(Gating gating, const RecurrentStep& step) {
  constexpr void (*kByGating[])(const RecurrentStep&) = {
      recur_with<Gating::kLstm>,         recur_with<Gating::kGru>,  recur_with<Gating::kGruGates>,
      recur_with<Gating::kGruCandidate>, recur_with<Gating::kTanh>, recur_with<Gating::kRelu>};
  kByGating[static_cast<int>(gating)](step);
}

}  // namespace ferrule::cpu::FERRULE_ISA
