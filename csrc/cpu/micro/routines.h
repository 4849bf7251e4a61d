// The inner loops other than microkernels, which loops/ compiles for each width of vector. They are
// leaves: blocking, threads and all else that is the same for every CPU stay with their callers.
// Like microkernel.h, this header must define no function.
#pragma once

#include "cpu/micro/microkernel.h"

namespace ferrule::cpu {

// A block of one operand of an elementwise function.
struct Strip {
  std::byte* data;
  int64_t row_stride;  // in elements
  int64_t step;        // between columns: 1, or 0 if one element stands for the whole row
};

// `strips[0]` is the result, whose step is 1. It may coincide with an operand.
using ElementLoop = void (*)(const Strip* strips, int64_t rows, int64_t columns);

// A loop for an expression such as "add(multiply(a, b), c)". A cast is named for its result's type.
constexpr int kMaxArguments = 6;
struct Idiom {
  const char* expression;
  DType arguments[kMaxArguments];  // the types of a to f; the loop gets those that are used
  ElementLoop loop;
};

enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax };

// What `exponentiate` subtracted from a row, and the sum of what it wrote.
struct Exponentials {
  float shift, sum;
};

// How the product of a query and a key becomes their score, as the IR's attention has it.
struct Scoring {
  float scale, softcap, fill;
  bool replaces;  // the score of a hidden key with `fill`, which is otherwise added to it
};

// A query's greatest score so far, and the total of the exponentials of its scores less that.
struct RunningSoftmax {
  float greatest, total;
};

// Attention by some queries to a block of keys. A panel here has a column for each query.
struct AttentionStep {
  const float* queries;  // a panel of `depth` rows
  int64_t columns, depth;
  const float *keys, *values;  // `count` rows each, of `depth` and of `features`
  int64_t count, features, key_stride, value_stride;
  float* scores;    // a panel of `count` rows to work in, which holds the bias if there is one
  float* products;  // another, or without a bias the same
  Scoring scoring;
  bool has_bias;

  // Either may be null. A key is hidden where this panel has 0, or if it is not from the number in
  // the first row of `bounds` up to that in the second.
  const float *mask, *bounds;

  // Carried from block to block: each query's greatest score, the total of its weights, and a panel
  // of `features` weighted sums. The last block divides the sums by the total.
  float *greatest, *totals, *sums;
  bool is_first, is_last;
  float total_of_nothing;  // stands for a total of 0, which means that every score is -inf

  const void* const* ahead;  // cache lines to prefetch meanwhile
  int64_t ahead_count;
  int64_t written_count;  // of those, so many at the front will be written
};

// Dense rows of float32, float16 or bfloat16.
struct StoredRows {
  const std::byte* data;
  DType type;
  int64_t count, columns, stride;
};

// All but the query itself count from the first key of a chunk.
struct ChunkQuery {
  const float *query, *bias;  // the bias and the mask may be null
  const uint8_t* mask;
  float start, end;
  float* partial;  // receives the weighted sums of the values, and then a RunningSoftmax
};

// Attention by a few queries to up to kChunkKeys keys.
constexpr int64_t kChunkKeys = 128;
struct AttentionChunk {
  const ChunkQuery* queries;
  int64_t rows;
  StoredRows keys, values, next_keys;  // the last are prefetched
  Scoring scoring;
};

// One query's result, from what each of `count` chunks left for it.
struct ChunkMerge {
  const float* partials;
  int64_t count, stride, features;
  RunningSoftmax first;
  float total_of_nothing;
  float* result;
};

// Rotary embedding of rows of `width`, as the IR's op has it.
struct Rotation {
  int64_t width, pairs;
  bool interleaved, doubled;
};

// Writes a block of floats in another form.
using BlockLoop = void (*)(const float* source, int64_t source_stride, int64_t rows,
                           int64_t columns, float* target, int64_t target_stride);

// Attention whose products take words of two bfloat16 terms. In its steps, queries and keys have
// their columns in pairs, values have their rows in pairs, and `depth` counts words.
struct PairedAttention {
  void (*attend)(const AttentionStep& step);

  // An odd one out is paired with 0. The first may write for a cache line past a row's end.
  BlockLoop pair_columns, pair_rows;
};

// One of Winograd's algorithms, for a window with these taps and a tile with these outputs along
// two axes. Each transform reads or writes a vector for each point, `point_stride` apart.
struct WinogradForm {
  int64_t taps[2], outputs[2];
  float max_condition;  // see gemm/error_bound.h

  // A bit for each output of a tile whose own pixels are within the error bound.
  uint32_t (*admit)(const void* const* pixels, int64_t channels, const WeightSummary& weights);

  // `count` floats of each tap, a whole number of vectors.
  void (*transform_weights)(const float* taps, int64_t tap_stride, int64_t count, float* points,
                            int64_t point_stride);

  // `count` channels of each pixel. It writes whole vectors.
  void (*transform_inputs)(const void* const* pixels, int64_t first, int64_t count, float* points,
                           int64_t point_stride);

  // Into the rows of `output` that `places` name, passing over any -1.
  void (*transform_outputs)(const float* points, int64_t point_stride, const int64_t* places,
                            const Output& output);
};

// A float32 product by SparseForm::panels whole panels at once. The weights must be finite.
constexpr int64_t kMaxSparsePanels = 4;
struct SparseProduct {
  PanelProduct product;  // with the first panel, and the output of all
  int64_t panel_step;    // in floats
  const uint64_t* masks;
  float* held;  // room for the sums of all the rows
  Prefetch coming[kMaxSparsePanels] = {};
};

// How to leave out the terms whose input is 0. Each segment of a row is cut into chunks.
struct SparseForm {
  int64_t panels, chunk_depth;
  float chunk_cost, nonzero_cost;  // beside that of a term of the plain sum

  int64_t (*count_nonzeros)(const float* row, int64_t count);

  // Writes a mask for each chunk of each row, and counts their bits.
  int64_t (*mark_nonzeros)(const RowTable& table, int64_t depth, uint64_t* masks);

  void (*multiply)(const SparseProduct& product);
};

// Of one column of weights. All but the magnitudes are in units of `greatest`.
struct ColumnSummary {
  float greatest, least;  // of the magnitudes that are not 0
  float grid;             // the greatest power of two that divides them all
  float mean_square;
  float mean_shortfall;  // the mean square of how far each magnitude is below the threshold
};

// Like `depthwise`, for at least kMinRun places in a line. The table holds each pixel once, and
// its segments are the window's lines.
using DepthwiseRun = void (*)(const RowTable& pixels, const float* weights, const Output& output);
constexpr int64_t kMinRun = 7;

// Each output row from the table's rows of `channels`, and weights [segment][filter][channel] with
// the filters of one group. Groups have as many channels as filters.
using NarrowConv = void (*)(const RowTable& taps, int64_t channels, const float* weights,
                            const Output& output);

// For each channel, `Σ (value - zero) * (weight - weight_zero)` over the taps. A row of `patches`,
// like `weights`, is [taps, channels]. Both may be read for a vector's length past their ends.
struct IntegerDepthwise {
  ByteRows patches;
  int32_t zero;
  const int32_t* weights;  // less their zero points
  int64_t taps, channels;
  uint32_t* sums;  // with room for whole vectors, and for a multiple of kDepthwiseRows
  int64_t sums_stride;
};
constexpr int64_t kDepthwiseRows = 8, kMaxLanes = 16;

// The most rows for which weights are dequantised, or widened, in registers.
constexpr int64_t kMaxQuantizedRows = 4, kMaxWidenedRows = 24;

// What follows a recurrent layer's product with its state. A GRU that resets the state before the
// candidate's product takes two passes.
enum class Gating : uint8_t { kLstm, kGru, kGruGates, kGruCandidate, kTanh, kRelu };

// One pass of one step, for some rows and some vectors of the `width` units.
struct RecurrentStep {
  int64_t rows, width, first_vector, end_vector;
  bool backwards;           // the order in which the vectors are taken
  const float* weights[4];  // for each gate, [vectors, width, lanes]
  const float* inputs[4];   // for each gate, its part of the first row
  int64_t input_stride;
  const float* previous;
  float* next;  // between a GRU's two passes it holds the update gate
  int64_t previous_stride, next_stride;
  float* memory;  // dense: an LSTM's, or between those passes the state that has been reset
  const float* candidate_bias;
};

// Rows of float32, uint8 or int8, at offsets in elements, and a weight for each.
struct WeightedRows {
  const void* data;
  DType type;
  const int64_t* offsets;
  const float* weights;
  int64_t count;
};

// From [radix, groups, stride, signals] to [groups, radix, stride, signals]. The imaginary parts
// are a `plane` after the real ones.
struct FourierPass {
  const double* source;
  double* target;
  int64_t plane, radix, groups, stride, signals;
  const double* roots;  // all those of unity for the whole length, clockwise, each as two parts
};

// As many frames as a vector has doubles, and their transforms; see kernels/fourier_filters.cpp.
struct FourierFrames {
  const float* const* frames;
  const float* window;
  int64_t taps, length;
  double* points;  // [length, frames] of real parts, and a `plane` later of imaginary ones
  int64_t plane;
};

// Some filters' outputs, for the bins from 0 on. Each is NaN if it is not known to meet the bound.
struct FourierBins {
  int64_t count;
  double sine_scale;  // or 0 for cosines
  float* const* results;
};

struct Routines {
  const char* name;
  platform::Features needs;
  int64_t lanes, tile_rows, panel_width;  // those of the plain float32 microkernel

  void (*attend)(const AttentionStep& step);
  void (*attend_chunk)(const AttentionChunk& chunk);
  float (*merge_chunks)(const ChunkMerge& merge);  // gives the total of the weights

  // The strips are the result, the source, the cosines and the sines.
  void (*rotate)(const Rotation& rotation, const Strip* strips, int64_t rows);

  // The greatest in a row, where NaN counts as infinite.
  float (*magnitude)(const float* row, int64_t count);

  BlockLoop transpose;

  // Casts between float32 and the types that it may be stored in.
  ElementLoop from_float16, from_bfloat16, to_bfloat16;
  ElementLoop to_float16;  // null if the CPU has no instruction for it

  // The threshold is `share` times the column's root mean square.
  void (*summarize_columns)(const PanelPacking& panel, float share, ColumnSummary* columns);

  const WinogradForm* winograd_forms;
  int64_t winograd_count;
  SparseForm sparse;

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

  void (*recur)(Gating gating, const RecurrentStep& step);

  void (*blend)(const WeightedRows& rows, int64_t columns, float* result);
  float (*dot)(const float* a, const float* b, int64_t count);
  void (*butterflies)(const FourierPass& pass);

  // The second reads the points once they are transformed, and takes the `floors` that the first
  // has set for each frame.
  void (*window_frames)(const FourierFrames& frames, double* floors);
  void (*read_bins)(const FourierFrames& frames, const double* floors, const FourierBins& bins);

  // The place of the first element that is NaN or, times `sign`, above `bound`; or else `count`.
  int64_t (*find_beyond)(const float* row, int64_t count, float sign, float bound);

  // Whether a box's intersection over union with one of some others is more than `most`. Each has
  // its top, left, bottom and right, none of them NaN. The others have a row of each.
  bool (*overlaps_any)(const float* box, const float* others, int64_t stride, int64_t count,
                       float most);

  // The elementwise expressions that have vector loops.
  const Idiom* idioms;
  int64_t idiom_count;

  // Copies `count` bytes of each row, with the bits of `flip` inverted.
  void (*copy_bytes)(ByteRows source, int64_t count, uint8_t flip, uint8_t* target, int64_t stride);

  // The greatest over the taps of rows of [taps, channels], with the bits of `flip` inverted.
  void (*pool_bytes)(ByteRows patches, int64_t taps, int64_t channels, uint8_t flip,
                     uint8_t* result);
  void (*depthwise_bytes)(const IntegerDepthwise& product);
  uint32_t (*sum_bytes)(const uint8_t* row, int64_t count);

  // `sums[r][c] -= rows[r] * columns[c]`, wrapping around, in whole vectors.
  void (*subtract_outer)(const uint32_t* rows, int64_t row_count, const uint32_t* columns,
                         int64_t column_count, uint32_t* sums, int64_t stride);

  // Writes a panel's rows from `first`, which starts a word, as floats, in whole words.
  void (*dequantize_panel)(const QuantizedPanel& panel, int64_t first, int64_t count,
                           float* floats);

  // Up to kMaxQuantizedRows rows of floats times a panel, which is dequantised in registers.
  void (*multiply_quantized)(const RowTable& left, int64_t depth, const QuantizedPanel& panel,
                             const Output& output);

  // What the plain microkernel would give for a panel of full width, in float16 or bfloat16.
  void (*multiply_halves)(DType dtype, const PanelProduct& product);
};

}  // namespace ferrule::cpu
