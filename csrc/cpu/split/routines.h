// The leaves of split/gemm.h, which are built for AMX. Like cpu/routines.h, it defines no function.
#pragma once

#include "cpu/routines.h"

namespace ferrule::cpu {

// A tile is 16 rows of 16 words. A word holds a bfloat16 from each of two spans of the depth, which
// make a chunk. Split operands are [16 rows or 32 columns][chunk][piece][tile or two].
constexpr int64_t kTileSide = 16, kSquareSide = 2 * kTileSide, kPieces = 3;
constexpr int64_t kChunkWords = kPieces * kTileSide * kTileSide;  // for 16 rows or columns

// Up to 16 steps of the depth, within one segment.
struct Span {
  int64_t segment, start, count;
  int64_t panel_offset;  // in floats
};

struct Pass {
  const Span* spans;  // two for each chunk
  int64_t chunks;
};

// A pass over a strip of the packed right matrix, and where its pieces go.
struct StripSplit {
  Pass pass;
  const float* columns[2];  // each half of the strip, at the top of its panel
  const float* ahead[2];    // likewise for the strip that is to be fetched meanwhile
  int64_t panel_stride;
  uint32_t* pieces;
};

struct StripProduct {
  const uint32_t *left, *right;
  int64_t rows, chunks;
  bool resumes;  // the sums are added to what `output` holds, not to its bias
  Output output;
};

// Those that split return the greatest magnitude that they saw.
struct SplitRoutines {
  void (*configure_tiles)();
  void (*release_tiles)();
  float (*split_rows)(const RowTable& rows, Pass pass, uint32_t* pieces);
  float (*split_strip)(const StripSplit& strip);
  float (*multiply_strip)(const StripProduct& product, const StripSplit& next);
};

namespace splitting {
extern const SplitRoutines kSplitRoutines;
}

}  // namespace ferrule::cpu
