// A float32 matrix product as matmul and convolution pose it, whichever method then computes it.
//
// The right matrix is packed into panels, [group][panel][segment][depth][width], with zeros
// beyond its last column. The left one is read where it lies, through a RowTable.
#pragma once

#include <memory>

#include "cpu/epilogue.h"
#include "runtime/function_ref.h"

namespace ferrule::cpu {

struct GemmShape {
  int64_t groups;  // independent products, each of which has all the sizes below
  int64_t rows, columns, segments, depth;
  int64_t width;  // of a panel: the routines' own, or less if one panel holds all the columns
  bool groups_side_by_side;  // in the result's rows, as in a convolution, or else one below another

  // Where a group's block of the result starts.
  int64_t top_of(int64_t group) const { return groups_side_by_side ? 0 : group * rows; }
  int64_t left_of(int64_t group) const { return groups_side_by_side ? group * columns : 0; }
};

// Where the operands of a group are.
struct GemmOperands {
  // Fills `pointers[segment * count + r]` for the rows from `row` on, and returns their offset.
  // Groups that are side by side have the same pointers, and offsets that are `depth` apart.
  FunctionRef<int64_t(int64_t group, int64_t row, int64_t count, const float** pointers)> rows;
  FunctionRef<const float*(int64_t group)> panels;  // and their panels follow one another
};

// A method that serves operands of any value, planned for one shape.
class Product {
 public:
  virtual ~Product() = default;

  virtual double cost() const = 0;  // in multiply-adds, with those of unused lanes
  virtual int64_t scratch_bytes() const = 0;
  virtual void run(const Frame& frame, const GemmOperands& operands) const = 0;

  // Some rows alone, on the calling thread.
  virtual void run_rows(const Frame& frame, const GemmOperands& operands, int64_t row, int64_t rows,
                        std::byte* scratch) const = 0;
};

// The method for weights that `pack_paired` laid out, or else the one for the `pack` kernel's.
std::shared_ptr<const Product> plan_product(const Routines& routines, const GemmShape& shape,
                                            const Epilogue::Planned& epilogue, int threads,
                                            bool is_paired);

}  // namespace ferrule::cpu
