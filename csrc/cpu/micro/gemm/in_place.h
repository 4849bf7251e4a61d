// The loop of the microkernels that read the left matrix where it lies.
//
// Each step loads one row of the packed panel and broadcasts one word from each row of the left
// matrix. A word is a float, or two terms of 16 bits. A panel stays in the cache while all the
// rows pass by it, and the next is prefetched meanwhile, because in a real model weights are cold.
#pragma once

#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kStepsPerPrefetch = kLanes == 16 ? 1 : 2;
// AVX2's steps are so short that the loop's own instructions count.
constexpr int kUnrolledSteps = kLanes == 8 ? 4 : kStepsPerPrefetch;
constexpr int kStepsWorthAPrefetch = 64;  // of a tile's own part of the result

inline bool are_all(const void* const* rows, int count, const void* row) {
  while (count > 0 && rows[count - 1] == row) --count;
  return count == 0;
}

template <class Terms>
struct InPlaceTiles {
  static constexpr int64_t kMaxPace = kLineBytes / kStepsPerPrefetch;
  static constexpr int64_t height(int vectors) { return tile_height(vectors); }

  template <int kRows, int kVectors, bool kWhole>
  static void multiply(const PanelProduct& product, int64_t row, int64_t end_row,
                       PrefetchCursor& shared_cursor) {
    const RowTable& table = product.table;
    const int64_t begin = table.offset / Terms::kPerWord,
                  end = begin + product.depth / Terms::kPerWord;
    const int64_t stride = kVectors >= kTileVectors ? kVectors * kLanes : product.panel_stride;
    const bool is_long = product.depth * table.segments >= kStepsWorthAPrefetch;
    PrefetchCursor cursor = shared_cursor;
    for (; row < end_row; row += kRows) {
      Tile<kRows, kVectors, kWhole, true, (Terms::kPerWord > 1)> tile;
      tile.row = row, tile.column = 0;
      tile.last_lanes = product.output.columns - (kVectors - 1) * kLanes;
      tile.clear();
      if (is_long) tile.prefetch(product.output);
      const float* panel = floats(product.panel);
      const void* const* pointers = table.pointers + row;
      for (int64_t segment = table.segments; segment > 0; --segment, pointers += table.stride) {
        const float* left[kRows];
        for (int r = 0; r < kRows; ++r) left[r] = floats(pointers[r]);
        if (left[0] == table.padding) [[unlikely]] {
          if (are_all(pointers, kRows, table.padding)) {
            panel += (end - begin) * stride;
            continue;
          }
        }
        const auto step = [&](int64_t k) {
          tile.template add_products<Terms>([&](int r) { return read<float>(left[r] + k); }, panel);
          panel += stride;
        };
        int64_t k = begin;
        for (; k + kUnrolledSteps <= end; k += kUnrolledSteps) {
#pragma GCC unroll 4
          for (int i = 0; i < kUnrolledSteps; ++i) {
            if (i % kStepsPerPrefetch == 0) cursor.advance(kStepsPerPrefetch);
            step(k + i);
          }
        }
#pragma GCC unroll 1
        for (; k < end; ++k, cursor.address += cursor.pace) step(k);
      }
      tile.finish(product.output, product.resumes);
    }
    shared_cursor = cursor;
  }
};

template <class Terms, int kVectors = kTileVectors>
void multiply_in_place(const PanelProduct& product) {
  const RowTable& table = product.table;
  Tiler<InPlaceTiles<Terms>, kVectors>::cover(product, table.rows,
                                              table.segments * product.depth / Terms::kPerWord);
}

}  // namespace ferrule::cpu::FERRULE_ISA
