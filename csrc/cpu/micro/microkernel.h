// A microkernel multiplies a block of rows by one panel of a packed matrix, in register tiles. Each
// is a file in gemm/ that fills in one `Microkernel`, and a line of the list in CMakeLists.txt.
//
// All of micro/'s subfolders are compiled once for each instruction set. The headers that they
// share with the rest of the runtime, this one and routines.h, must define no function: the linker
// could pick a copy that uses instructions which this CPU lacks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "platform/cpu.h"
#include "scalar/dtype.h"

namespace ferrule::cpu {

// An indirection buffer: row `r` is the concatenation, over each segment `s`, of the elements from
// `offset` on at `pointers[s * stride + r]`. For a convolution the rows are output pixels and the
// segments are taps, so no im2col copy is ever made.
struct RowTable {
  const void* const* pointers;
  int64_t stride, rows, segments, offset;
  const void* padding = nullptr;  // a tile may pass over a segment where all its rows are this one
};

// Rows that are `stride` bytes apart.
struct ByteRows {
  const uint8_t* data;
  int64_t stride, rows;
};

// A hard swish: `x * clamp(x * slope + offset, low, high)`, times or over `scale`. Each step
// rounds.
struct Gate {
  float slope, offset, low, high, scale;
  bool divides;
};

// Where a block of sums goes, and what is done to it, in this order, while it is in registers.
struct Output {
  void* data;
  int64_t row_stride, columns;
  const void* bias = nullptr;    // one for each column
  const void* addend = nullptr;  // a matrix, as `data` is
  int64_t addend_stride = 0;
  const float* slopes = nullptr;  // for each column, what its negative sums are multiplied by
  const Gate* gate = nullptr;
  bool clamps = false;  // to [low, high], keeping NaN
  float low = 0, high = 0;
  const int64_t* rows = nullptr;  // for a microkernel: where each row goes, if they are scattered

  // Whether `data` and `addend` are bfloat16, as pooling and that type's microkernels allow.
  bool rounds = false, addend_is_rounded = false;
};

// Memory to bring into the cache during a product, as far as there is time.
struct Prefetch {
  const void* start = nullptr;
  int64_t bytes = 0;
};

// `depth` rows of a panel, `stride` elements apart, and where a microkernel's own form of them
// goes.
struct PanelPacking {
  const void* panel = nullptr;
  int64_t stride = 0, depth = 0, columns = 0;
  void* packed = nullptr;
};

// A panel of quantised weights. A word holds a column's values for `32 / bits` rows, the first in
// its low bits. `block` rows, a whole number of words, share their scales and zero points.
struct QuantizedPanel {
  struct Parameter {
    const void* data;  // [blocks, panel_width]
    int64_t stride;    // 0 if all blocks have the same
    DType dtype;       // float32, float16 or bfloat16
  };

  const uint32_t* words;  // [words, panel_width]
  Parameter scales, zeros;
  int32_t zero;  // that of all the weights if `zeros` has no data, and else 0
  int64_t bits, block;
};

// Floats that are rounded to meet such weights go in runs of so many, which are packed in so much.
constexpr int64_t kRoundedRun = 32, kRoundedRunBytes = 48;

struct PanelProduct {
  RowTable table = {};   // the left rows, if they are read in place
  ByteRows packed = {};  // or else as `pack_left` wrote them
  int64_t depth;         // of each of the table's segments, or of a packed row
  const void* panel;
  int64_t panel_stride;  // less than the microkernel's `panel_width` if the columns are few
  DType panel_type = DType::kFloat32;  // for a microkernel that takes floats as they are stored
  const void* kept = nullptr;     // what the microkernel made of this part of the panel at load
  const float* scales = nullptr;  // for each column's sums, where operands are added
  bool resumes = false;           // the sums are added to what `output` holds
  Output output;
  Prefetch prefetch = {};
  PanelPacking next = {};  // for `pack_right`, to be done meanwhile if it `packs_ahead`
  const QuantizedPanel* quantized = nullptr;  // in place of `panel`, if the weights have scales
};

// What gemm/error_bound.h has found out about some float32 weights.
struct WeightSummary {
  float min_spread;         // that the inputs of one output must have
  uint32_t long_digits;     // an input counts towards the spread only if it has one of these bits
  float typical;            // the root mean square of a middling column
  float least;              // of the magnitudes that are not 0
  bool sets_aside = false;  // whether a row may be admitted without its outliers
};

// Dense rows to be packed one after another, `stride` bytes apart.
struct LeftPacking {
  const void* const* rows;
  int64_t count, depth;
  uint8_t* packed;
  int64_t stride;

  // A guarded microkernel packs only the rows for which its error bound holds, and says which.
  const WeightSummary* weights = nullptr;
  bool* admitted = nullptr;

  const QuantizedPanel* quantized = nullptr;  // one of those that the rows are to meet
};

constexpr int64_t kLongestPass = 768;  // of a float32 product; see gemm/problem.h

// What has been taken out of four neighbouring bytes of a row, from term `start` on.
struct ExcessQuad {
  int32_t row, start;
  uint32_t bytes;
  bool is_negative = false;
};

// Quicker forms of a product of bytes, which are exact only where each run of terms is light: its
// bytes add up to little. The longer the runs, the quicker the form, and the more is in excess.
//
// Bytes that cluster around a zero point are light once a `base` has been subtracted from them. The
// few that are less become 0, and leave a negative excess.
struct LightProducts {
  struct Form {
    float cycles;  // for four terms of a vector of columns
    int64_t (*guess_excess)(const uint8_t* row, int64_t depth, uint8_t base);

    // Moves the excess of `count` rows to a list, in their order, and gives its length. It stops at
    // one more than `most`, which the list must have room for.
    int64_t (*lighten)(uint8_t* rows, int64_t stride, int64_t count, int64_t depth, uint8_t base,
                       ExcessQuad* excess, int64_t most);

    void (*multiply)(const PanelProduct& product);  // it reads the rows as they are
  };

  int64_t lanes;
  float plain_cycles;  // of the microkernel's own form
  Form forms[3];

  // One that few of the bytes of some rows are less than.
  uint8_t (*find_base)(const uint8_t* rows, int64_t stride, int64_t count, int64_t depth);

  // For all the product's columns, which may be several panels. Its sums start at row `first`.
  void (*add_excess)(const PanelProduct& product, int64_t panel_bytes, const ExcessQuad* excess,
                     int64_t count, int64_t first);
};

// The steps of gemm/integer_winograd.h. Strides count elements.
struct IntegerTiles {
  static constexpr int64_t kSide = 4, kPoints = kSide * kSide;
  static constexpr int64_t kTogether = 6;  // so many rows may be read past the last tile's

  // Of one tile, with at least 32 channels. `zero` is flipped already.
  struct Inputs {
    const void* const* pixels;
    int64_t channels, point_stride;
    uint8_t flip, zero;
  };

  // Some tiles by one panel. Each tile's four outputs go to the rows of `sums` that `places` name.
  struct Product {
    const int16_t* rows;
    int64_t tiles, depth, row_stride, point_stride;
    const int16_t* weights;
    const int64_t* places;
    uint32_t* sums;
    int64_t sums_stride;
  };

  void (*transform)(const Inputs& inputs, int16_t* row);
  void (*multiply)(const Product& product);
};

struct PairedAttention;

struct Microkernel {
  const char* name;
  platform::Features needs;
  DType left, right, sums;

  // A block of the left matrix is a multiple of `tile_rows`, and has room for that many. The right
  // matrix is in panels of [depth / interleave][panel_width][interleave], with zeros up to a
  // multiple of `depth_unit`.
  int64_t tile_rows, panel_width, interleave = 1, depth_unit = 1;

  void (*multiply)(const PanelProduct& product);

  // If it does not read the left matrix in place. A packed row takes `left_bytes` for each element,
  // and a guarded microkernel's one cache line more. Packed integers are less by `left_offset`.
  // A bfloat16 microkernel is given floats here, and fills a row's last vector with zeros.
  void (*pack_left)(const LeftPacking& rows) = nullptr;
  int64_t left_bytes = 0;
  uint32_t left_offset = 0;

  // If it makes each panel into another form just before its use, of `right_bytes` an element.
  void (*pack_right)(const PanelPacking& panel) = nullptr;
  int64_t right_bytes = 0;
  bool packs_ahead = false;

  // If it keeps something for each pass of each panel, which one of the next two writes when the
  // model is loaded.
  int64_t (*kept_bytes)(int64_t depth) = nullptr;
  bool (*find_column_terms)(const PanelPacking& panel) = nullptr;  // whether they are of use

  // A microkernel with this is only as accurate as bfloat16. It gives the `min_spread` of these
  // columns. If it `sets_aside` outliers, the rows that it has packed must stay where they were.
  float (*round_right)(const PanelPacking& panel, bool sets_aside) = nullptr;

  // If it also takes panels of three vectors, whose last must not be empty. They spare a matrix of
  // 3, 9 or 15 vectors a slow panel of one.
  int64_t wider_panel = 0;

  int max_weight = 0;  // if it is exact only for integer weights of up to this magnitude

  const LightProducts* light = nullptr;
  const IntegerTiles* tiles = nullptr;

  // A guarded microkernel is as accurate as a plain sum only for some rows; see gemm/guarded.h.
  struct Guard {
    float max_condition;  // see gemm/error_bound.h; 0 if it has a bound of its own
    bool adds_operands = false, varies_by_column = false;  // see ErrorBound
    int64_t longest_pass = kLongestPass;

    // In the time of a plain multiply-add: each multiply-add, each element of the two operands and
    // of the sums, and each pass. Its rows count in multiples of `row_unit`.
    double product_cost, left_cost, right_cost, sum_cost, pass_cost;
    int64_t row_unit;
  };
  const Guard* guard = nullptr;

  const PairedAttention* attention = nullptr;  // if it can do that in its type too

  // A thread calls these around its products.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;
};

}  // namespace ferrule::cpu
