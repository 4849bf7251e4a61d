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

// A block's columns are whole units with any number of gates, and whole tiles of any width.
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
template <int kRows = 1, int kColumns = kBlockColumns>
StateTile state_tile(int64_t rows, int64_t tallest, int64_t columns) {
  constexpr int kNarrower = kColumns == 12 ? 6 : kColumns == 6 ? 4 : kColumns - 1;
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
inline void multiply_block(StateProduct block, int64_t rows, int64_t columns) {
  const int64_t tiles = parts(rows, kTallestState), tallest = parts(rows, tiles);
  for (int64_t width = 0; block.first < columns; block.first += width) {
    StateProduct product = block;
    for (int64_t tile = 0, height; tile < tiles; ++tile) {
      height = rows / tiles + (tile < rows % tiles);
      const StateTile chosen = state_tile(height, tallest, columns - block.first);
      width = chosen.columns;
      product.coming =
          reinterpret_cast<uintptr_t>(block.columns[block.first + width + tile % width]);
      chosen.multiply(product);
      product.left += height * block.stride, product.sums += height;
    }
  }
}

template <Gating kGating>
[[gnu::flatten]] void apply_to_block(const RecurrentStep& step, int64_t first_row, int64_t rows,
                                     int64_t first_vector, int64_t vectors,
                                     const Vec (*sums)[kBlockColumns]) {
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t v = 0; v < vectors; ++v) {
      const int64_t unit = (first_vector + v) * kLanes;
      apply_gates<kGating>(step, first_row + r, unit, lesser(step.width - unit, kLanes),
                           sums[r] + v * gates_of(kGating));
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

inline void recur(Gating gating, const RecurrentStep& step) {
  using enum Gating;
  constexpr decltype(&apply_to_block<kLstm>) kByGating[] = {
      apply_to_block<kLstm>,         apply_to_block<kGru>,  apply_to_block<kGruGates>,
      apply_to_block<kGruCandidate>, apply_to_block<kTanh>, apply_to_block<kRelu>};
  const int64_t gates = gates_of(gating), depth = step.width, each = kBlockColumns / gates;
  const int64_t blocks = parts(step.end_vector - step.first_vector, each);
  const int64_t band = parts(step.rows, parts(step.rows, kBlockRows));
  const float* const left = gating == kGruCandidate ? step.memory : step.previous;
  const int64_t stride = gating == kGruCandidate ? depth : step.previous_stride;
  const auto first_vector = [&](int64_t block) {
    return step.first_vector + (step.backwards ? blocks - 1 - block : block) * each;
  };
  // Those of a block and of the next. Past the last unit they repeat it.
  const float* columns[2 * kBlockColumns];
  const auto list_columns = [&](int64_t block, const float** list) {
    for (int64_t v = first_vector(block), end = v + each; v < end; ++v) {
      for (int64_t gate = 0; gate < gates; ++gate)
        *list++ = step.weights[gate] + lesser(v, step.end_vector - 1) * depth * kLanes;
    }
  };
  Vec sums[kBlockRows][kBlockColumns];
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t vector = first_vector(block), vectors = lesser(each, step.end_vector - vector);
    list_columns(block, columns),
        list_columns(lesser(block + 1, blocks - 1), columns + kBlockColumns);
    for (int64_t row = 0; row < step.rows; row += band) {
      const int64_t rows = lesser(band, step.rows - row);
      for (int64_t r = row; r < row + rows; ++r) {
        for (int64_t unit = vector * kLanes; unit < (vector + vectors) * kLanes; unit += kLanes) {
          for (int64_t gate = 0; gate < gates; ++gate)
            __builtin_prefetch(step.inputs[gate] + r * step.input_stride + unit, 0, 2);
          __builtin_prefetch(step.next + r * step.next_stride + unit, 1, 2);
        }
      }
      multiply_block({left + row * stride, stride, depth, columns, sums, 0, 0}, rows,
                     vectors * gates);
      kByGating[static_cast<int>(gating)](step, row, rows, vector, vectors, sums);
    }
  }
  if (gating == Gating::kLstm) reveal_memory(step);
}

}  // namespace ferrule::cpu::FERRULE_ISA
