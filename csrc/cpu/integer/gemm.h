// Blocking and threading for products of codes, shared by matmul and convolution.
//
// The right matrix is packed into panels of signed bytes, [depth / 4][panel_width][4], with zeros
// beyond its depth and its last column. After each come the int32 sums of its columns. With them,
//     Σ (a - za) (b - zb) = Σ a b - za Σ b - zb Σ (a - za)
// needs no subtraction in the inner loop, and the last term vanishes for symmetric weights.
//
// A task gathers a block of rows that stays in the L2 cache, and takes it past stripes of panels.
// A band of its rows times a stripe gives sums that stay in the L1 cache until the chain has made
// results of them. Each sum is made whole at once: integers have no rounding to spread.
#pragma once

#include "cpu/integer/chain.h"
#include "runtime/function_ref.h"

namespace ferrule::cpu {

// The bytes of a panel, with the sums of its columns.
constexpr int64_t panel_bytes(const Multiplier& multiplier, int64_t depth) {
  return (round_up(depth, multiplier.depth_unit) + sizeof(uint32_t)) * multiplier.panel_width;
}

// What makes a code of this type signed when it is xor-ed in.
constexpr uint8_t flip_to_signed(DType dtype) { return dtype == DType::kUInt8 ? 0x80 : 0; }

// The attributes, besides `multiplier` and the chain's, say what is known of the right matrix once
// it is signed: `symmetric`, that its zero points are 0, and `small`, that it is within
// ±kSmallWeight.
class IntegerGemm {
 public:
  struct Shape {
    int64_t groups;  // independent products, each of which has all the sizes below
    int64_t rows, columns, depth;
    bool groups_side_by_side;  // in the result's rows; otherwise one below another
    bool rows_share_zero;      // within a group
    int64_t result_size;       // of an element
  };

  // Where the operands of a group are. Left codes are given as unsigned, and right ones as signed.
  struct Operands {
    FunctionRef<void(int64_t group, int64_t row, int64_t count, uint8_t* rows, int64_t stride)>
        gather;
    FunctionRef<const int8_t*(int64_t group)> panels;
    FunctionRef<uint8_t(int64_t group, int64_t row)> left_zero;
    FunctionRef<void(int64_t group, int64_t column, int64_t count, uint32_t* zeros)> right_zeros;
  };

  IntegerGemm(const Loops& loops, const Multiplier& multiplier, const Attributes& attributes,
              Shape shape, Chain::Planned chain, int threads);

  int64_t scratch_bytes() const;

  void run(const Frame& frame, const Operands& operands) const;

 private:
  struct Task {
    int64_t group, row, rows, first_stripe, end_stripe;
  };
  struct Scratch;

  void plan_tasks(int threads);
  Task task_at(int64_t index) const;
  Scratch carve(std::byte* memory) const;
  void gather(const Operands& operands, const Task& task, const Scratch& scratch) const;
  void run_stripe(const Frame& frame, const Operands& operands, const Task& task, int64_t stripe,
                  const Scratch& scratch) const;

  const Loops* loops_;
  const Multiplier* multiplier_;
  Multiplier::Method method_;
  Shape shape_;
  Chain::Planned chain_;
  bool is_symmetric_;
  int64_t padded_depth_, row_stride_, panel_bytes_;
  int64_t band_rows_, stripe_columns_, stripes_;
  int64_t row_blocks_, stripe_ranges_, most_rows_;
  int threads_;
  bool rows_lead_ = true;  // neighbouring tasks have the same rows, and not the same stripes
};

}  // namespace ferrule::cpu
