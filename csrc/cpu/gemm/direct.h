// The plain product of floats, which reads the left matrix where it lies. The quicker methods
// derive from it, and leave to it the rows that they cannot serve.
//
// Weights of 16 bits stay so in memory. A step widens its pass of a panel into the cache, or for a
// few rows in registers.
//
// After a ReLU most inputs are often 0. A step of such a product takes several panels, and where
// its rows are sparse enough, it leaves those terms out. That changes no bit of the sums.
//
// A pass that is within one tap of a window takes only the rows for which that is not padding.
#pragma once

#include <optional>

#include "cpu/gemm/sparsity.h"

namespace ferrule::cpu {

Passes plain_passes(const Problem& problem);

class Direct : public Method {
 public:
  // With several `threads`, it may split a deep and narrow product by its depth.
  Direct(std::shared_ptr<const Problem> problem, int threads);

  static double cost(const Problem& problem);  // in multiply-adds, with those of unused lanes

  std::string_view name() const override {
    return ones_.empty() ? problem_->kernel.name : "split_k";
  }
  Blocking blocking() const override { return blocking_; }
  int64_t scratch_bytes() const override { return layout_.bytes(); }
  int64_t workspace_bytes() const override;
  std::span<const std::byte> weights() const override { return problem_->right.constant(); }

  void prepare(const Frame& frame) const override { problem_->right.prepare(frame); }
  void load(const Worker& worker, RowBlock block, int64_t pass) const override;
  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override;
  void finish(const Worker& worker, RowBlock block, int64_t first, int64_t end) const override;
  void complete(const Frame& frame) const override;

 protected:
  // For blocks of up to `max_rows` rows of the left matrix.
  Direct(std::shared_ptr<const Problem> problem, Passes passes, int64_t tile_rows,
         int64_t max_rows);

  int64_t column_of(int64_t panel) const;
  int64_t group_of(int64_t panel) const;
  const std::byte* weights_of(const Frame& frame,
                              const GemmStep& step) const;  // as they are stored
  Prefetch prefetch_for(const Frame& frame, const GemmStep& step, const GemmStep& next) const;
  RowTable table_of(const Worker& worker, RowBlock block) const;

  // A step for the rows of a table that has every segment: with the weights as they are stored, and
  // as the plain microkernel takes them.
  PanelProduct sums_of(const Worker& worker, const GemmStep& step, RowTable table) const;
  PanelProduct product_of(const Worker& worker, const GemmStep& step, RowTable table) const;

  // Calls `body(step, next)` for each panel of a step on its own.
  static void for_each_panel(const GemmStep& step, const GemmStep& next, const auto& body) {
    for (int64_t panel = step.panel, end = panel + step.panels; panel < end; ++panel) {
      body(GemmStep{step.block, panel, step.pass},
           panel + 1 < end ? GemmStep{step.block, panel + 1, step.pass} : next);
    }
  }

  // Sets `sparsity_`, if the product skips zeros, for tables of up to so many rows.
  void reserve_sparse(int64_t rows);

  // Takes a step for such a table without its zeros, if that is quicker, and says whether it did.
  // `places` are those of `Output::rows`.
  bool multiply_sparse(const Worker& worker, const GemmStep& step, const GemmStep& next,
                       RowTable table, const int64_t* places) const;

  // The epilogue's program: on the panels [first, end) of a block, or on the whole result.
  void run_program(const Worker& worker, RowBlock block, int64_t first, int64_t end,
                   const Strip* sums = nullptr) const;
  void finish_all(const Frame& frame) const;

  const std::shared_ptr<const Problem> problem_;
  const GemmShape& shape_;
  const Passes passes_;
  const int64_t weight_size_;
  const bool widens_;
  Blocking blocking_;
  ScratchLayout layout_;
  std::optional<Sparsity> sparsity_;

  // Usually the weights are cold. Where they stay in the cache and the result does not, it is the
  // next block's part of that which is prefetched.
  bool streams_rows_;

 private:
  RowTable terms_of(RowTable table, const GemmStep& step) const;
  const int64_t* drop_padding(const Worker& worker, int64_t pass, RowTable& table) const;
  void multiply_stripe(const Worker& worker, const GemmStep& step, const GemmStep& next,
                       RowTable table, const int64_t* places) const;
  Output partial_sums(const Frame& frame, int64_t row, int64_t panel, int64_t pass) const;

  ScratchArray<const void*> table_, unpadded_;
  ScratchArray<int64_t> unpadded_places_;
  ScratchArray<std::byte> of_epilogue_;
  ScratchArray<float> widened_;
  bool widens_in_registers_ = false;
  std::vector<float> ones_;  // one for each pass, if the depth is split
};

}  // namespace ferrule::cpu
