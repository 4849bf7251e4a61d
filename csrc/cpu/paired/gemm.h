// Float32 products with up to a third fewer multiplications, for CPUs whose adders would otherwise
// idle.
//
// By Winograd's identity for inner products, two terms take one multiplication:
//
//     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// The last two products are the surplus. One depends on the row alone and the other on the column,
// so each is summed once, ahead of time. No row meets another, and no column another.
//
// Adding a to b loses the digits of the smaller, so both are first balanced: scaled by powers of
// two to magnitudes near 1. The weights are when they are packed (see weights.h). A thread balances
// a block of rows into its scratch memory, and keeps it from task to task. The error is then that
// of a plain sum whose terms are all of the typical size.
//
// Usually the weights are cold, and the next panel is fetched during this one. Where they stay in
// the cache and the rows do not, it is the next block's rows that are streamed in.
#pragma once

#include <array>

#include "cpu/paired/weights.h"
#include "cpu/product.h"

namespace ferrule::cpu {

class PairedGemm final : public Product {
 public:
  // For one group, whose `panels` are as `pack_paired` left them.
  PairedGemm(const Routines& routines, GemmShape shape, Epilogue::Planned epilogue, int threads);

  double cost() const override;
  int64_t scratch_bytes() const override { return carve(nullptr).bytes; }
  void run(const Frame& frame, const GemmOperands& operands) const override;
  void run_rows(const Frame& frame, const GemmOperands& operands, int64_t row, int64_t rows,
                std::byte* scratch) const override;

 private:
  struct Scratch {
    const float** table;
    float* rows;
    RowBalance* balances;
    std::byte* epilogue;
    int64_t bytes;
  };

  using Streams = std::array<Stream, kStreams>;

  // Rows that are balanced, in a thread's scratch memory.
  struct Block {
    int64_t row = -1, rows = 0;
    bool is_paired = true;  // every row of it
    Streams coming = {};    // what the next block touches, if rows are streamed
  };

  void plan_tasks(int threads);
  bool is_unwanted(int64_t panel) const;
  Scratch carve(std::byte* start) const;
  Block balance(const GemmOperands& operands, int64_t row, int64_t rows,
                const Scratch& scratch) const;
  Streams after(const Frame& frame, const Block& block, const Scratch& scratch) const;
  void multiply(const Frame& frame, const float* weights, const Block& block, int64_t first_panel,
                int64_t end_panel, const Scratch& scratch) const;
  void multiply_by_runs(const PairedProduct& whole, const float* depth_scales) const;

  const PairedRoutines& routines_;
  GemmShape shape_;
  Epilogue::Planned epilogue_;
  PairedLayout layout_;
  int64_t pass_depth_, row_stride_;
  bool streams_rows_;
  int64_t most_rows_, blocks_, panel_ranges_ = 1;
  int threads_;
};

}  // namespace ferrule::cpu
