#pragma once

#include <array>
#include <span>
#include <vector>

#include "runtime/layout.h"

namespace ferrule::cpu {

// Nested loops that walk several operands in step, with as few axes as their strides allow.
class StridedIterator {
 public:
  static constexpr size_t kMaxOperands = 12;

  // One number for each operand, in elements.
  using Offsets = std::array<int64_t, kMaxOperands>;

  struct Axis {
    int64_t size = 1;
    Offsets strides = {};
  };

  StridedIterator() = default;

  // Over axes [first, last) of operands that have the same sizes there.
  StridedIterator(std::span<const Layout> operands, int first, int last);
  StridedIterator(const Layout& operand, int first, int last)
      : StridedIterator(std::span(&operand, 1), first, last) {}

  int64_t count() const { return count_; }

  // Takes out the innermost axis, or the one with the least stride in an operand. If there is none
  // left, that is an axis of size 1.
  Axis pop_innermost();
  Axis pop_densest(size_t operand);

  Axis innermost() const { return axes_.empty() ? Axis{} : axes_.back(); }

  // Where each operand stands at a row-major index.
  Offsets offsets(int64_t index) const;

 private:
  Axis pop(std::vector<Axis>::iterator axis);

  std::vector<Axis> axes_;
  size_t operands_ = 0;
  int64_t count_ = 1;
};

// Of a result that is seen as a matrix by its last axis, whose rows must be evenly spaced.
int64_t row_stride_of(const Layout& result);

}  // namespace ferrule::cpu
