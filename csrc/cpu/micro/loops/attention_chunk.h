// Attention by a few queries to a chunk of keys and values, which are read where they are.
//
// A tile of queries meets four keys at a time, with the depth along the lanes. The products of
// kLanes keys are then folded into one vector, so that the softmax has a key in each lane. The keys
// prefetch the values, and those the next chunk's keys, which keeps the memory busy throughout.
#pragma once

#include "cpu/micro/loops/scoring.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

template <DType kType>
struct StoredAs {
  static constexpr int64_t kBytes = kType == DType::kFloat32 ? 4 : 2;

  [[gnu::always_inline]] static Vec widened(const std::byte* row, int64_t column, int64_t lanes) {
    if constexpr (kType == DType::kFloat32) {
      return load_first(floats(row) + column, lanes);
    } else {
      const Halves x = load_first(halves(row) + column, lanes);
      return kType == DType::kFloat16 ? from_float16(x) : from_bfloat16(x);
    }
  }
};

inline void with_storage(DType type, auto body) {
  if (type == DType::kFloat32) return body(StoredAs<DType::kFloat32>{});
  if (type == DType::kFloat16) return body(StoredAs<DType::kFloat16>{});
  body(StoredAs<DType::kBFloat16>{});
}

// Prefetches a row at a time.
class RowsAhead {
 public:
  RowsAhead() = default;
  explicit RowsAhead(const StoredRows& rows)
      : row_(rows.data),
        left_(rows.count),
        bytes_(rows.columns * (rows.type == DType::kFloat32 ? 4 : 2)),
        stride_(rows.stride * (rows.type == DType::kFloat32 ? 4 : 2)) {}

  [[gnu::always_inline]] void advance() {
    if (left_ <= 0) return;
    for (int64_t i = 0; i < bytes_; i += kLineBytes) __builtin_prefetch(row_ + i, 0, 2);
    row_ += stride_, --left_;
  }

 private:
  const std::byte* row_ = nullptr;
  int64_t left_ = 0, bytes_ = 0, stride_ = 0;
};

// The sums of neighbouring lanes: those of `a`, and then those of `b`.
inline Vec add_neighbours(Vec a, Vec b) {
  return shuffled(a, b, [](int lane) { return 2 * lane; }) +
         shuffled(a, b, [](int lane) { return 2 * lane + 1; });
}

constexpr int kChunkRows = kTileRows * kTileVectors / 6 + (kTileVectors == 2);

template <int kRows>
class ChunkTile {
 public:
  // Only the first tile of a chunk waits for the memory.
  ChunkTile(const AttentionChunk& chunk, int64_t row)
      : chunk_(chunk), queries_(chunk.queries + row), is_first_(row == 0) {}

  void run() {
    with_storage(chunk_.keys.type, [&](auto stored) { multiply<decltype(stored)>(); });
    for (int r = 0; r < kRows; ++r) exponentiate(r);
    with_storage(chunk_.values.type, [&](auto stored) { weigh<decltype(stored)>(); });
  }

 private:
  static constexpr int kKeys = 4;

  template <class Stored>
  [[gnu::noinline, gnu::flatten]] void multiply() {
    const StoredRows keys = chunk_.keys;
    RowsAhead ahead = is_first_ ? RowsAhead(chunk_.values) : RowsAhead();
    const float* queries[kRows];
    unrolled<kRows>([&](int r) { queries[r] = queries_[r].query; });
    for (int64_t first = 0; first < keys.count; first += kLanes) {
      Vec quads[kRows][kLanes / kKeys];
      for (int quad = 0; quad < kLanes / kKeys; ++quad) {
        const std::byte* rows[kKeys];
        unrolled<kKeys>([&](int k) {
          const int64_t key = lesser(first + quad * kKeys + k, keys.count - 1);
          rows[k] = keys.data + key * keys.stride * Stored::kBytes;
          ahead.advance();
        });
        Tile<kRows, kKeys, true> tile;
        tile.clear();
        for_each_vector(keys.columns, [&](int64_t i, int64_t lanes) {
          Vec query[kRows];
          unrolled<kRows>([&](int r) { query[r] = load_first(queries[r] + i, lanes); });
          unrolled<kKeys>([&](int k) {
            const Vec key = Stored::widened(rows[k], i, lanes);
            unrolled<kRows>([&](int r) { accumulate(tile.sums[r][k], query[r], key); });
          });
        });
        unrolled<kRows>([&](int r) { quads[r][quad] = folded<kKeys>(tile.sums[r]); });
      }
      unrolled<kRows>([&](int r) { store(weights_[r] + first, folded<kLanes / kKeys>(quads[r])); });
    }
  }

  template <int kCount>
  [[gnu::always_inline]] static Vec folded(const Vec* sums) {
    if constexpr (kCount == 1) {
      return sums[0];
    } else {
      return add_neighbours(folded<kCount / 2>(sums), folded<kCount / 2>(sums + kCount / 2));
    }
  }

  // A NaN is passed over by the maximum, and spoils the total.
  [[gnu::noinline, gnu::flatten]] void exponentiate(int r) {
    const ChunkQuery query = queries_[r];
    const Scoring scoring = chunk_.scoring;
    const int64_t count = chunk_.keys.count;
    float* const weights = weights_[r];
    Vec greatest = splat(-kInfinity), at, total = {};
    for (int lane = 0; lane < kLanes; ++lane) at[lane] = static_cast<float>(lane);
    for_each_vector(count, [&](int64_t i, int64_t lanes) {
      auto seen = (at >= query.start) & (at < query.end);
      if (query.mask != nullptr) seen &= flags(query.mask + i, lanes) != 0;
      const Vec bias = query.bias != nullptr ? load_first(query.bias + i, lanes) : Vec{};
      Vec score = score_of(scoring, unfused(load(weights + i) * scoring.scale), bias, seen);
      if (lanes < kLanes) score = first_lanes(lanes) ? score : splat(-kInfinity);
      store(weights + i, score);
      greatest = at_least(greatest, score), at += kLanes;
    });
    const float top = fold_lanes(greatest, [](Vec a, Vec b) { return at_least(a, b); });
    const Vec shift = shift_for(splat(top));
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vec weight = unfused(exp2_bounded(load(weights + i) - shift, kLog2E));
      store(weights + i, weight), total += weight;
    }
    write(query.partial + chunk_.values.columns, RunningSoftmax{top, sum_lanes(total)});
  }

  static Bits flags(const uint8_t* mask, int64_t lanes) {
    using Bytes = uint8_t __attribute__((vector_size(kLanes)));
    Bytes bytes = {};
    if (lanes == kLanes) bytes = read<Bytes>(mask);
    for (int lane = 0; lanes < kLanes && lane < lanes; ++lane) bytes[lane] = mask[lane];
    return zero_extended(__builtin_convertvector(bytes, Halves));
  }

  template <class Stored>
  [[gnu::noinline, gnu::flatten]] void weigh() {
    constexpr int kWidth = kKeys * kLanes;
    const int64_t features = chunk_.values.columns;
    RowsAhead ahead = is_first_ ? RowsAhead(chunk_.next_keys) : RowsAhead();
    int64_t column = 0;
    for (; column + kWidth <= features; column += kWidth)
      weigh_columns<Stored, kKeys>(column, kLanes, ahead);
    for (; column < features; column += kLanes)
      weigh_columns<Stored, 1>(column, lesser(features - column, kLanes), ahead);
  }

  template <class Stored, int kVectors>
  [[gnu::always_inline]] void weigh_columns(int64_t column, int64_t lanes, RowsAhead& ahead) {
    const StoredRows values = chunk_.values;
    const std::byte* row = values.data + column * Stored::kBytes;
    Tile<kRows, kVectors, true> tile;
    tile.clear();
    for (int64_t key = 0; key < values.count; ++key, row += values.stride * Stored::kBytes) {
      ahead.advance();
      unrolled<kVectors>([&](int v) {
        const Vec value = Stored::widened(row, v * kLanes, lanes);
        unrolled<kRows>(
            [&](int r) { accumulate(tile.sums[r][v], splat(weights_[r][key]), value); });
      });
    }
    tile.for_each([&](Vec sum, int r, int v) {
      store_first(queries_[r].partial + column + v * kLanes, sum, lanes);
    });
  }

  const AttentionChunk& chunk_;
  const ChunkQuery* queries_;
  bool is_first_;
  alignas(kLineBytes) float weights_[kRows][kChunkKeys];
};

template <int kRows = kChunkRows>
void attend_tile(const AttentionChunk& chunk, int64_t row, int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return attend_tile<kRows - 1>(chunk, row, rows);
  }
  ChunkTile<kRows>(chunk, row).run();
}

inline void attend_chunk(const AttentionChunk& chunk) {
  for (int64_t row = 0, tiles = parts(chunk.rows, kChunkRows); tiles > 0; --tiles) {
    const int64_t rows = parts(chunk.rows - row, tiles);
    attend_tile(chunk, row, rows);
    row += rows;
  }
}

[[gnu::flatten]] inline float merge_chunks(const ChunkMerge& given) {
  const ChunkMerge merge = given;  // which no store can change
  const auto softmax_of = [&](int64_t chunk) {
    return read<RunningSoftmax>(merge.partials + chunk * merge.stride + merge.features);
  };
  Vec greatest = splat(merge.first.greatest);
  for (int64_t chunk = 0; chunk < merge.count; ++chunk)
    greatest = at_least(greatest, splat(softmax_of(chunk).greatest));
  const Vec shift = shift_for(greatest);
  Vec total = unfused(merge.first.total * exp2_bounded(merge.first.greatest - shift, kLog2E));
  for (int64_t chunk = 0; chunk < merge.count; ++chunk) {
    const Vec decay = exp2_bounded(softmax_of(chunk).greatest - shift, kLog2E);
    total = multiply_add(splat(softmax_of(chunk).total), decay, total);
    for_each_vector(merge.features, [&](int64_t i, int64_t lanes) {
      const Vec sum = load_first(merge.partials + chunk * merge.stride + i, lanes);
      const Vec earlier = chunk == 0 ? Vec{} : load_first(merge.result + i, lanes);
      store_first(merge.result + i, multiply_add(sum, decay, earlier), lanes);
    });
  }
  const Vec factor = 1 / (total == 0 ? splat(merge.total_of_nothing) : total);
  for_each_vector(merge.features, [&](int64_t i, int64_t lanes) {
    store_first(merge.result + i, load_first(merge.result + i, lanes) * factor, lanes);
  });
  return total[0];
}

}  // namespace ferrule::cpu::FERRULE_ISA
