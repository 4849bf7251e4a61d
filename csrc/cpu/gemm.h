// Blocking and threading for the float32 microkernel, shared by matmul and convolution.
//
// A task takes a block of rows and a range of panels. It goes through the
// depth in passes, short enough that the rows' part stays in the L2 cache while each panel's part
// streams by once. Each pass is summed on its own, so that rounding errors grow slowly with the
// depth. Passes depend on the shape alone and are never split between threads, so a result does not
// depend on their number.
#pragma once

#include "cpu/block_copy.h"
#include "cpu/product.h"

namespace ferrule::cpu {

// The size of each of the fewest even parts of `total` that are no larger than `most`.
constexpr int64_t even_part(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

// Packs `depth` rows of up to `panel_width` columns.
void pack_panel(float* panel, int64_t panel_width, const float* source, Steps steps, int64_t depth,
                int64_t columns);

class Gemm final : public Product {
 public:
  Gemm(const Routines& routines, GemmShape shape, Epilogue::Planned epilogue, int threads);

  double cost() const override;
  int64_t scratch_bytes() const override { return table_bytes_ + epilogue_.scratch_bytes(); }
  void run(const Frame& frame, const GemmOperands& operands) const override;
  void run_rows(const Frame& frame, const GemmOperands& operands, int64_t row, int64_t rows,
                std::byte* scratch) const override;

 private:
  struct Task {
    int64_t product, row, rows, first_panel, end_panel;
  };

  int64_t column_of(int64_t panel) const;
  bool is_unwanted(int64_t panel) const;
  void plan_passes();
  void plan_tasks(int threads);
  Task task_at(int64_t index) const;
  void run_task(const Frame& frame, const GemmOperands& operands, Task task,
                std::byte* scratch) const;

  const Routines& routines_;
  GemmShape shape_;
  Epilogue::Planned epilogue_;
  int64_t group_panels_;
  int64_t products_, panels_;           // groups that are side by side count as one product
  int64_t pass_segments_, pass_depth_;  // a pass takes whole segments, or a part of one
  int64_t most_tiles_, row_blocks_, panel_ranges_;
  int64_t table_bytes_;
  int threads_;
  bool rows_lead_ = true;  // neighbouring tasks have the same rows, and not the same panels
};

}  // namespace ferrule::cpu
