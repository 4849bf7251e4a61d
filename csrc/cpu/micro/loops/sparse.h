// The plain sums of a product, without the terms whose input is 0.
//
// Rows have their zeros in different places, so a tile is one row by several panels. Its sums stay
// in registers while it follows the set bits of a mask, and each multiply-add loads its own
// weights. That is quick only from the L1 cache, so all the rows take one short chunk of the depth
// before any takes the next. The terms are still added in order, so the sums have the bits that the
// plain microkernel would give them.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/integers.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kSparsePanels = parts(8, kTileVectors);  // eight sums hide a multiply-add's latency
constexpr int kSparseVectors = kSparsePanels * kTileVectors;
constexpr int64_t kChunkDepth = kLanes == 16 ? 48 : 64;  // its weights take at most 24 KB
constexpr int64_t kRowsAhead = 4;

[[gnu::always_inline]] inline void prefetch_chunk(const float* row) {
  for (int64_t k = 0; k < kChunkDepth; k += kLineBytes / sizeof(float)) __builtin_prefetch(row + k);
}

#if defined(__AVX2__) && FERRULE_LANES == 8
// A bit for each of 32 floats that is not +0. Saturation keeps them so on their way to bytes.
[[gnu::always_inline]] inline uint32_t nonzeros_by_packing(const float* row) {
  const auto pair = [&](int v) {
    return _mm256_packs_epi32(read<__m256i>(row + v * kLanes),
                              read<__m256i>(row + (v + 1) * kLanes));
  };
  const __m256i zeros = _mm256_cmpeq_epi8(_mm256_packs_epi16(pair(0), pair(2)), __m256i{});
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  return ~_mm256_movemask_epi8(_mm256_permutevar8x32_epi32(zeros, order));
}
#endif

// A bit for each of up to 64 floats that is not 0. A -0 may have one, and then adds nothing.
[[gnu::always_inline]] inline uint64_t nonzeros(const float* row, int64_t count) {
  uint64_t bits = 0;
  const auto mark = [&](int64_t k, int64_t lanes) {
    bits |= uint64_t{lane_bits(load_first(row + k, lanes) != 0)} << k;
  };
  if (count == kChunkDepth) {
#if defined(__AVX2__) && FERRULE_LANES == 8
    bits = nonzeros_by_packing(row) | uint64_t{nonzeros_by_packing(row + 32)} << 32;
#else
    unrolled<kChunkDepth / kLanes>([&](int v) { mark(v * kLanes, kLanes); });
#endif
  } else {
    for_each_vector(count, mark);
  }
  return bits;
}

[[gnu::flatten]] inline int64_t count_nonzeros(const float* row, int64_t count) {
  Ints found = {};
  for_each_vector(count,
                  [&](int64_t k, int64_t lanes) { found -= load_first(row + k, lanes) != 0; });
  return static_cast<int64_t>(sum_lanes(__builtin_convertvector(found, Vec)));
}

// A segment is cut into even chunks of whole vectors.
constexpr int64_t chunk_depth(int64_t depth) {
  return parts(parts(depth, parts(depth, kChunkDepth)), kLanes) * kLanes;
}

// The masks are [segment][chunk][row].
[[gnu::flatten]] inline int64_t mark_nonzeros(const RowTable& table, int64_t depth,
                                              uint64_t* masks) {
  const int64_t step = chunk_depth(depth), chunks = parts(depth, step), rows = table.rows;
  int64_t found = 0;
  for (int64_t segment = 0; segment < table.segments; ++segment, masks += chunks * rows) {
    for (int64_t row = 0; row < rows; ++row) {
      const float* const left = row_of(table, segment, row);
      const float* const coming = row_of(table, segment, lesser(row + kRowsAhead, rows - 1));
      for (int64_t chunk = 0, k = 0; k < depth; ++chunk, k += step) {
        prefetch_chunk(coming + k);
        masks[chunk * rows + row] = nonzeros(left + k, lesser(step, depth - k));
        found += __builtin_popcountll(masks[chunk * rows + row]);
      }
    }
  }
  return found;
}

// Several streams, which are prefetched evenly: a burst would hold up the loads behind it.
struct SparseCursor {
  uintptr_t addresses[kSparsePanels], pace;
  int64_t lines;  // of each stream, at each step

  SparseCursor(const SparseProduct& sparse, int64_t steps) {
    int64_t bytes = 0;
    for (int p = 0; p < kSparsePanels; ++p) {
      const Prefetch& coming = sparse.coming[p];
      addresses[p] =
          reinterpret_cast<uintptr_t>(coming.bytes > 0 ? coming.start : sparse.product.panel);
      bytes = coming.bytes > bytes ? coming.bytes : bytes;
    }
    lines = parts(bytes, steps * kLineBytes);
    pace = lines > 0 ? parts(bytes, steps * lines) : 0;
  }

  [[gnu::always_inline]] void advance() {
#pragma GCC unroll 1
    for (int64_t line = 0; line < lines; ++line) {
      for (uintptr_t& address : addresses)
        __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2), address += pace;
    }
  }
};

// The weights take both of AVX2's vector loads in each cycle, but Zen 3 has a third for integers.
[[gnu::always_inline]] inline Vec splat_beside_loads(const float* source) {
  uint32_t word = read<uint32_t>(source);
  if constexpr (kLanes == 8) asm("" : "+r"(word));
  return from_bits(Bits{} + word);
}

struct SparseChunk {
  const void* const* rows;
  int64_t offset;
  const uint64_t* masks;
  const float* weights;  // in the first panel
  bool is_first;
};

template <bool kIsLast>
[[gnu::flatten, gnu::noinline]] void multiply_chunk(const SparseProduct& sparse, SparseChunk chunk,
                                                    SparseCursor& cursor) {
  const PanelProduct& product = sparse.product;
  const int64_t rows = product.table.rows;
  const float* panels[kSparsePanels];
  unrolled<kSparsePanels>([&](int p) { panels[p] = chunk.weights + p * sparse.panel_step; });
  float* held = sparse.held;
  for (int64_t row = 0; row < rows; ++row, held += kSparseVectors * kLanes) {
    const int64_t following = lesser(row + 1, rows - 1);
    prefetch_chunk(floats(chunk.rows[following]) + chunk.offset);
    cursor.advance();
    Tile<1, kSparseVectors, true, true> tile;
    tile.row = following, tile.column = 0;
    if (kIsLast) tile.prefetch(product.output);
    tile.row = row;
    if (chunk.is_first) {
      tile.clear();
    } else {
      tile.for_each([&](Vec& sum, int, int v) { sum = load(held + v * kLanes); });
    }
    const float* const left = floats(chunk.rows[row]) + chunk.offset;
    for (uint64_t bits = chunk.masks[row]; bits != 0; bits &= bits - 1) {
      const int64_t k = __builtin_ctzll(bits);
      const Vec x = splat_beside_loads(left + k);
      tile.for_each([&](Vec& sum, int, int v) {
        const float* const weights = panels[v / kTileVectors] + k * kPanelWidth;
        sum = multiply_add(x, load(weights + v % kTileVectors * kLanes), sum);
      });
    }
    if (kIsLast) {
      tile.finish(product.output, product.resumes);
    } else {
      tile.for_each([&](Vec& sum, int, int v) { store(held + v * kLanes, sum); });
    }
  }
}

inline void multiply_sparse(const SparseProduct& sparse) {
  const RowTable& table = sparse.product.table;
  const int64_t depth = sparse.product.depth, step = chunk_depth(depth);
  SparseCursor cursor(sparse, table.segments * parts(depth, step) * table.rows);
  const uint64_t* masks = sparse.masks;
  for (int64_t segment = 0; segment < table.segments; ++segment) {
    for (int64_t k = 0; k < depth; k += step, masks += table.rows) {
      const SparseChunk chunk = {table.pointers + segment * table.stride, table.offset + k, masks,
                                 floats(sparse.product.panel) + (segment * depth + k) * kPanelWidth,
                                 segment + k == 0};
      segment + 1 == table.segments&& k + step >= depth
          ? multiply_chunk<true>(sparse, chunk, cursor)
          : multiply_chunk<false>(sparse, chunk, cursor);
    }
  }
}

// Only AVX2's costs have been measured. The others are set higher, to be safe.
constexpr SparseForm kSparseForm = {.panels = kSparsePanels,
                                    .chunk_depth = kChunkDepth,
                                    .chunk_cost = kLanes == 8 ? 12.0f : 14.0f,
                                    .nonzero_cost = kLanes == 8 ? 1.1f : 1.3f,
                                    .count_nonzeros = count_nonzeros,
                                    .mark_nonzeros = mark_nonzeros,
                                    .multiply = multiply_sparse};

}  // namespace ferrule::cpu::FERRULE_ISA
