// A float32 matrix product as matmul and convolution pose it, whichever method then computes it.
//
// The right matrix is packed into panels, [group][panel][segment][depth][width], with zeros
// beyond its last column. The left one is read where it lies, through a RowTable.
#pragma once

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

}  // namespace ferrule::cpu
