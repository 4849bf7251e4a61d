// Products of 8-bit integers with zero points. With the sums of the right matrix's columns,
//
//     Σ (a - za) (b - zb) = Σ a b - za Σ b - zb Σ (a - za)
//
// needs no subtraction in the inner loop, and the last term vanishes for symmetric weights.
//
// Loading a block gathers its rows as unsigned bytes. A step takes a few of the microkernel's
// panels together. A band of the rows times those gives sums that stay in the L1 cache until the
// epilogue has made results of them. There is one pass, since integers have no rounding to spread.
//
// If the microkernel has LightProducts, a block takes the form that a sample of its rows shows to
// be quickest. All are exact, so the choice changes no result.
#pragma once

#include "cpu/gemm/problem.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {

class IntegerProduct final : public Method {
 public:
  // Operand 2 has the left zero points and operand 3 the right ones. For a batch they are
  // [batch..., rows...] and [batch..., columns], and otherwise [] and [all groups' columns].
  // `is_symmetric` says that the right ones are all 0 once they are signed.
  IntegerProduct(std::shared_ptr<const Problem> problem, const Signature& signature,
                 bool is_symmetric);

  std::string_view name() const override { return kernel_.name; }
  Blocking blocking() const override { return blocking_; }
  int64_t scratch_bytes() const override { return layout_.bytes(); }
  int64_t workspace_bytes() const override { return problem_->right.workspace_bytes(); }

  void prepare(const Frame& frame) const override { problem_->right.prepare(frame); }
  void load(const Worker& worker, RowBlock block, int64_t pass) const override;
  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override;

 private:
  struct Lightened {
    const LightProducts::Form* form;  // or null for the microkernel's own
    int64_t excess;
  };

  int64_t most_excess(int64_t rows) const;
  const LightProducts::Form* quickest_form(const uint8_t* rows, int64_t count, uint8_t base) const;
  uint8_t base_of(const uint8_t* rows, int64_t count) const;
  void load_columns(const Worker& worker, const GemmStep& step, int64_t columns) const;

  const std::shared_ptr<const Problem> problem_;
  const GemmShape& shape_;
  const Microkernel& kernel_;
  const LightProducts* light_;
  StridedIterator batch_zeros_, row_zeros_;
  int64_t column_zero_step_;
  uint8_t left_flip_, right_flip_;
  bool is_symmetric_, rows_share_zero_;
  int64_t depth_, row_stride_, band_rows_, step_columns_;
  Blocking blocking_;

  ScratchLayout layout_;
  ScratchArray<uint8_t> rows_, packed_;
  ScratchArray<Lightened> lightened_;
  ScratchArray<ExcessQuad> excess_;
  ScratchArray<const void*> pointers_;
  ScratchArray<uint32_t> zeros_, row_sums_, starts_, column_sums_, column_zeros_, sums_;
  ScratchArray<std::byte> of_epilogue_;
};

}  // namespace ferrule::cpu
