// The inner loops that are compiled once for each instruction set, in vector/. They are leaves:
// blocking, threads and all else that is the same for every CPU stay in the kernels that call them.
//
// This header is all that the per-ISA objects share with the rest, and so it must define no
// function: the linker could pick a copy that uses instructions which this CPU lacks.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::cpu {

// A block of one operand of an elementwise function.
struct Strip {
  std::byte* data;
  int64_t row_stride;  // in elements
  int64_t step;        // between columns: 1, or 0 if one element stands for the whole row
};

// `strips[0]` is the result, whose step is 1. It may coincide with an operand.
using ElementLoop = void (*)(const Strip* strips, int64_t rows, int64_t columns);

// Pointers to the rows of a matrix that exists only in pieces: row `r` is the concatenation, over
// each segment `s`, of what `pointers[s * stride + r] + offset` points to. For a convolution the
// rows are output pixels and the segments are taps, so no im2col copy is ever made.
struct RowTable {
  const float* const* pointers;
  int64_t stride, rows, segments, offset;
};

// Where a block of sums goes, and what is done to it while it is still in registers.
struct Output {
  float* data;
  int64_t row_stride, columns;
  const float* bias;    // one for each column, or null
  const float* addend;  // laid out like `data`, or null
  bool clamps;          // to [low, high], keeping NaN
  float low, high;
};

// Memory to fetch into the cache during a product: `width` floats for each row of its panel.
struct Lookahead {
  const float* start;
  int64_t width;
};

// The rows of a table times one panel: `segments * depth` rows, which are `panel_stride` apart.
// That is the routines' `panel_width`, unless the columns fit in fewer vectors.
struct PanelProduct {
  RowTable left;
  int64_t depth;
  const float* panel;
  int64_t panel_stride;
  Lookahead ahead;
  bool resumes;  // the sums are added to what `output` holds, not to its bias
  Output output;
};

enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax };

// What `exponentiate` subtracted from a row, and the sum of what it wrote.
struct Exponentials {
  float shift, sum;
};

// Attention by some queries to a block of keys. A panel here has a column for each query.
struct AttentionStep {
  const float* queries;  // a panel of `depth` rows
  int64_t columns, depth;
  const float *keys, *values;  // `count` rows each, of `depth` and of `features`
  int64_t count, features, key_stride, value_stride;
  float* scores;  // a panel of `count` rows to work in, which holds the bias if there is one
  float scale;
  bool has_bias;

  // Carried from block to block: each query's greatest score, the total of its weights, and a panel
  // of `features` weighted sums. The last block divides the sums by the total.
  float *greatest, *totals, *sums;
  bool is_first, is_last;
  float total_of_nothing;  // stands for a total of 0, which means that every score is -inf

  const float* const* ahead;  // cache lines to fetch meanwhile
  int64_t ahead_count;
};

// One of Winograd's algorithms, for a window with these taps and a tile with these outputs along
// two axes. Each transform reads or writes a vector for each point, `point_stride` apart.
struct WinogradForm {
  int64_t taps[2], outputs[2];

  // `count` floats of each tap, a whole number of vectors.
  void (*transform_weights)(const float* taps, int64_t tap_stride, int64_t count, float* points,
                            int64_t point_stride);

  // `count` channels of each pixel. It writes whole vectors.
  void (*transform_inputs)(const float* const* pixels, int64_t first, int64_t count, float* points,
                           int64_t point_stride);

  // Into the rows of `output` that `places` name, passing over any -1. False if a sum is not
  // finite.
  bool (*transform_outputs)(const float* points, int64_t point_stride, const int64_t* places,
                            const Output& output);
};

// Like `depthwise`, for at least kLeastRun places in a line. The table holds each pixel once, and
// its segments are the window's lines.
using DepthwiseRun = void (*)(const RowTable& pixels, const float* weights, const Output& output);
constexpr int64_t kLeastRun = 7;

// Each output row from the table's rows of `channels`, and weights [segment][filter][channel] with
// the filters of one group. Groups have as many channels as filters.
using NarrowConv = void (*)(const RowTable& taps, int64_t channels, const float* weights,
                            const Output& output);

struct PairedRoutines;

struct Routines {
  const char* name;
  int64_t lanes, tile_rows, panel_width;

  void (*multiply_panel)(const PanelProduct& product);
  const PairedRoutines* paired;  // null but for AVX-512, which has the registers for them

  void (*attend)(const AttentionStep& step);
  void (*transpose)(const float* source, int64_t source_stride, int64_t rows, int64_t columns,
                    float* target, int64_t target_stride);

  const WinogradForm* winograd_forms;
  int64_t winograd_count;

  // Each output row is the sum over segments of the table's row times `weights[segment][column]`.
  void (*depthwise)(const RowTable& taps, const float* weights, const Output& output);
  DepthwiseRun (*depthwise_run)(int64_t width, int64_t stride);  // null for an unusual window
  NarrowConv (*narrow_conv)(int64_t filters, bool is_grouped);   // null if it is not narrow
  void (*pool)(Reduction reduction, const RowTable& taps, const Output& output);

  // These take kSum, kMin and kMax.
  float (*reduce_row)(Reduction reduction, const float* row, int64_t count);
  void (*reduce_columns)(Reduction reduction, const float* block, int64_t rows, int64_t row_stride,
                         int64_t columns, float* result);

  // Writes exp(row - max(row)). If all of the row is -inf it writes zeros, and that is the only way
  // for the sum to be 0.
  Exponentials (*exponentiate)(const float* row, int64_t count, float* result);
  void (*scale_row)(const float* row, float factor, int64_t count, float* result);
  void (*layer_norm)(const float* row, const float* scale, const float* bias, int64_t count,
                     float epsilon, bool center, float* result);

  // The float32 loop for a function of the IR, or null if there is only the scalar one. There are
  // also loops for those of idioms.h, and may be for "from_float16" and "to_float16".
  ElementLoop (*element_loop)(const char* function);
};

namespace baseline {
extern const Routines kRoutines;
}
namespace avx2 {
extern const Routines kRoutines;
}
namespace avx512 {
extern const Routines kRoutines;
}

}  // namespace ferrule::cpu
