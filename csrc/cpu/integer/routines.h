// The inner loops of quantised models. As in cpu/routines.h, this header must define no function.
//
// There are two tables, since more instruction sets differ in how they multiply bytes than in the
// width of their vectors. `Loops` goes with the float routines, and a `Multiplier` is chosen apart.
#pragma once

#include "cpu/routines.h"

namespace ferrule::cpu {

// What a step of a chain does to the accumulator; see chain.h.
enum class ChainOp : uint8_t {
  // These have a source.
  kLoad,
  kLoadUnsigned,
  kLoadSigned,
  kKeep,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kDivideForCodes,  // need be exact only for quotients that decide a code
  kMinimum,
  kMaximum,
  kAddInteger,
  kSubtractInteger,
  kQuantize,  // rounds, adds a zero point and clamps; NaN gives 0
  // These have none.
  kRound,
  kToFloat,
  kToInteger,  // of a float that is in range, or NaN, which gives 0
  kCall,
};

constexpr int kMostChainTensors = 12, kMostChainSlots = 32, kMostChainScalars = 64;

struct ChainStep {
  ChainOp op;
  bool is_scalar;
  int source;        // a scalar; or else a tensor, or kMostChainTensors plus a slot
  ElementLoop loop;  // for kCall
  float low, high;   // for kQuantize
};

// A block of a tensor. Here the distances count bytes.
struct ChainTensor {
  std::byte* data;
  int64_t row_stride, step, element_size;
};

struct ChainBlock {
  const ChainStep *steps, *end;
  const ChainTensor* tensors;  // the first is the result, which is dense and overlaps no other
  const uint32_t* scalars;
  int tensor_count, slots;
  bool result_is_signed;
  int64_t rows, columns;
};

// Rows of codes.
struct CodeRows {
  const uint8_t* data;
  int64_t stride, rows;
};

// For each channel, `Σ (code - zero) * (weight - weight_zero)` over the taps. A row of `patches`,
// like `weights`, is [taps, channels]. Both may be read for a vector's length past their ends.
struct DepthwiseProduct {
  CodeRows patches;
  int32_t zero;
  const int32_t* weights;  // less their zero points
  int64_t taps, channels;
  uint32_t* sums;  // with room for whole vectors, and for a multiple of kDepthwiseRows
  int64_t sums_stride;
};
constexpr int64_t kDepthwiseRows = 8, kMostLanes = 16;

// A panel of compressed weights. A word holds a column's codes for `32 / bits` rows, the first in
// its low bits. `block` rows, a whole number of words, share their scales and zero points.
struct PackedPanel {
  const uint32_t* words;              // [words, panel_width]
  const float *scales, *zeros;        // [blocks, panel_width]
  int64_t scale_stride, zero_stride;  // 0 if all blocks have the same
  int64_t bits, block;
};
constexpr int64_t kMostPackedRows = 4;

struct Loops {
  void (*run_chain)(const ChainBlock& block);

  // Copies `count` bytes of each row, with the bits of `flip` inverted.
  void (*copy_codes)(CodeRows source, int64_t count, uint8_t flip, uint8_t* target, int64_t stride);

  // The greatest over the taps of rows of [taps, channels], with the bits of `flip` inverted.
  void (*pool_codes)(CodeRows patches, int64_t taps, int64_t channels, uint8_t flip,
                     uint8_t* result);
  void (*depthwise)(const DepthwiseProduct& product);

  // The sum of the first `count` bytes of a row.
  uint32_t (*sum_codes)(const uint8_t* row, int64_t count);

  // `sums[r][c] -= rows[r] * columns[c]`, wrapping around, in whole vectors.
  void (*subtract_outer)(const uint32_t* rows, int64_t row_count, const uint32_t* columns,
                         int64_t column_count, uint32_t* sums, int64_t stride);

  // Writes a panel's rows from `first`, which starts a word, as floats, in whole words.
  void (*expand_panel)(const PackedPanel& panel, int64_t first, int64_t count, float* floats);

  // Up to kMostPackedRows rows of floats times a panel, which is expanded in registers.
  void (*multiply_packed)(const RowTable& left, int64_t depth, const PackedPanel& panel,
                          const Output& output);
};

// Rows of unsigned codes times one panel of signed codes, [depth / 4][panel_width][4]. It may read
// and write rows up to the next multiple of `tile_rows`.
struct CodeProduct {
  CodeRows left;
  int64_t depth;  // a multiple of `depth_unit`
  const int8_t* panel;
  const uint32_t* start;  // what each column's sums start from
  uint32_t* sums;
  int64_t sums_stride;
  const int8_t* ahead;  // to fetch into the cache meanwhile
  int64_t ahead_bytes;
};

struct Multiplier {
  struct Method {
    void (*multiply)(const CodeProduct& product);

    // Unless null, it brings `count` left codes to the form that `multiply` takes: `size` bytes
    // each, and less by `offset`.
    void (*prepare)(const uint8_t* codes, int64_t count, uint8_t* prepared);
    int64_t size;
    uint32_t offset;
  };

  const char* name;
  int64_t tile_rows, panel_width, depth_unit;
  Method any, small;  // the second is exact only for weights within ±kSmallWeight

  // A thread calls these around its products.
  void (*enter)();
  void (*leave)();
};
constexpr int kSmallWeight = 64;

namespace baseline {
extern const Loops kLoops;
extern const Multiplier kMultiplier;
}  // namespace baseline
namespace neon_dot {
extern const Multiplier kMultiplier;
}
namespace avx2 {
extern const Loops kLoops;
extern const Multiplier kMultiplier;
}  // namespace avx2
namespace avx_vnni {
extern const Multiplier kMultiplier;
}
namespace avx512 {
extern const Loops kLoops;
extern const Multiplier kMultiplier;
}  // namespace avx512
namespace avx512_vnni {
extern const Multiplier kMultiplier;
}
namespace amx {
extern const Multiplier kMultiplier;
}

}  // namespace ferrule::cpu
