// The leaves of paired/gemm.h and paired/weights.h. Like cpu/routines.h, it defines no function.
#pragma once

#include "cpu/routines.h"

namespace ferrule::cpu {

// The largest tile that leaves registers for two rows of a panel and for the sums of a pair.
constexpr int64_t kPairedRows = 7, kPairedWidth = 48;

// What follows the weights of a panel.
struct PanelEnd {
  float scales[kPairedWidth], surpluses[kPairedWidth];
};

// How a row of the left matrix is multiplied.
enum class Terms : uint8_t {
  kPaired,
  kSingle,      // a few elements outweigh the rest, and may all meet weights that are nearly 0
  kUnbalanced,  // and singly: it is infinite, or too large or small to square
};

struct RowBalance {
  float squares, magnitudes;  // their sums, before the row is scaled
  float scale, surplus;
  Terms terms;
};

// Memory that will soon be needed.
struct Stream {
  const float* start;
  int64_t floats;
};
constexpr int kStreams = 2;  // that a product fetches meanwhile, as far as it has time

struct PairedProduct {
  const float* rows;  // balanced, from the start of this pass
  const RowBalance* balances;
  int64_t count, row_stride, depth;
  const float* panel;  // likewise
  const PanelEnd* end;
  Stream ahead[kStreams];
  bool resumes;  // the sums are added to what `output` holds, not to its bias
  Output output;
};

// Of a panel's weights, in rows and columns that are not all 0.
struct PanelCensus {
  bool is_suitable;
  int64_t zeros;
};

struct PairedRoutines {
  // Sets the scales of the columns, and gives each row's sum of magnitudes in those units.
  void (*measure_panel)(const float* panel, int64_t depth, PanelEnd& end, float* row_sums);
  void (*set_depth_scales)(float* mean_magnitudes, int64_t depth);  // in place
  PanelCensus (*balance_panel)(float* panel, int64_t depth, PanelEnd& end,
                               const float* depth_scales);

  // From segments of `depth`, padded with zeros to whole vectors. True if all are to be paired.
  bool (*balance_rows)(const RowTable& table, int64_t depth, const float* depth_scales, float* rows,
                       int64_t row_stride, RowBalance* balances);

  // Each is for rows of one kind of Terms.
  void (*multiply_paired)(const PairedProduct& product);
  void (*multiply_singly)(const PairedProduct& product);
  void (*multiply_unbalanced)(const PairedProduct& product, const float* depth_scales);
};

}  // namespace ferrule::cpu
