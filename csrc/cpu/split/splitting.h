// Cutting floats into three bfloat16 pieces whose sum they are.
#pragma once

#include "cpu/split/tiles.h"
#include "cpu/vector/vec.h"

namespace ferrule::cpu::splitting {

class Splitter {
 public:
  // Writes a row of each piece's tile, with `even` and `odd` in the two halves of its words. The
  // first piece is rounded, so that the others have no bias in sign.
  [[gnu::always_inline]] void split(Vec even, Vec odd, uint32_t* row, int64_t piece_stride) {
    constexpr uint32_t kUpper = 0xffff'0000, kHalf = 0x8000;
    constexpr int kGreaterMagnitude = 0b1011;
    greatest_ = _mm512_range_ps(greatest_, _mm512_range_ps(even, odd, kGreaterMagnitude),
                                kGreaterMagnitude);
#pragma GCC unroll 3
    for (int piece = 0; piece < kPieces; ++piece) {
      const Bits low = (to_bits(even) + (piece == 0 ? kHalf : 0)) & kUpper;
      const Bits high = (to_bits(odd) + (piece == 0 ? kHalf : 0)) & kUpper;
      *reinterpret_cast<Bits*>(row + piece * piece_stride) = (low >> 16) | high;
      even -= from_bits(low), odd -= from_bits(high);
    }
  }

  float greatest() const { return fold_lanes(greatest_, at_least); }

 private:
  Vec greatest_ = {};
};

// Rows that fill up the last square repeat the last row.
inline float split_rows(const RowTable& given, Pass pass, uint32_t* pieces) {
  const RowTable table = given;
  Splitter splitter;
  for (int64_t first = 0; first < table.rows || first % kSquareSide != 0; first += kTileSide) {
    for (int64_t chunk = 0; chunk < pass.chunks; ++chunk, pieces += kChunkWords) {
      const Span even = pass.spans[2 * chunk], odd = pass.spans[2 * chunk + 1];
      const auto at = [&](const Span& span, int64_t row) {
        return table.pointers[span.segment * table.stride + lesser(row, table.rows - 1)] +
               table.offset + span.start;
      };
      const auto read = [&](const Span& span, int64_t row) {
        __builtin_prefetch(at(span, row + kTileSide), 0, 2);
        return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << span.count) - 1), at(span, row));
      };
      for (int64_t r = 0; r < kTileSide; ++r) {
        splitter.split(read(even, first + r), read(odd, first + r), pieces + r * kTileSide,
                       kTileWords);
      }
    }
  }
  return splitter.greatest();
}

// Splits a strip a little at a time, so that the vector units can do that while the tiles multiply.
class StripSplitter {
 public:
  // It is to be done after `turns` calls of `take_turn`.
  StripSplitter(const StripSplit& strip, int64_t turns)
      : strip_(strip), rows_(strip.pass.chunks * kTileSide), turns_(turns) {}

  [[gnu::always_inline]] void take_turn() {
    for (owed_ += rows_; owed_ >= turns_; owed_ -= turns_) split_row();
  }

  float greatest() const { return splitter_.greatest(); }

 private:
  [[gnu::always_inline]] void split_row() {
    const int64_t chunk = done_ / kTileSide, row = done_ % kTileSide;
    ++done_;
    const Span even = strip_.pass.spans[2 * chunk], odd = strip_.pass.spans[2 * chunk + 1];
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const auto read = [&](const Span& span) {
        if (row >= span.count) return Vec{};
        const int64_t offset = span.panel_offset + row * strip_.panel_stride;
        __builtin_prefetch(strip_.ahead[half] + offset, 0, 2);
        return load(strip_.columns[half] + offset);
      };
      splitter_.split(read(even), read(odd),
                      strip_.pieces + 2 * chunk * kChunkWords + half * kTileWords + row * kTileSide,
                      2 * kTileWords);
    }
  }

  const StripSplit strip_;
  const int64_t rows_, turns_;
  int64_t owed_ = 0;
  uint64_t done_ = 0;
  Splitter splitter_;
};

inline float split_strip(const StripSplit& strip) {
  StripSplitter splitter(strip, 1);
  splitter.take_turn();
  return splitter.greatest();
}

}  // namespace ferrule::cpu::splitting
