#include "cpu/tensor/strided_iterator.h"

#include <algorithm>
#include <cstdlib>

namespace ferrule::cpu {

StridedIterator::StridedIterator(std::span<const Layout> operands, int first, int last)
    : operands_(operands.size()) {
  if (operands_ > kMaxOperands) throw std::logic_error("a kernel has too many operands");
  for (int index = first; index < last; ++index) {
    Axis axis{operands[0].shape[index]};
    if (axis.size == 1) continue;
    count_ *= axis.size;
    bool merges = !axes_.empty();
    for (size_t i = 0; i < operands_; ++i) {
      axis.strides[i] = operands[i].strides[index];
      merges = merges && axes_.back().strides[i] == axis.strides[i] * axis.size;
    }
    if (merges) {
      axes_.back() = {axes_.back().size * axis.size, axis.strides};
    } else {
      axes_.push_back(axis);
    }
  }
}

StridedIterator::Axis StridedIterator::pop_innermost() {
  return axes_.empty() ? Axis{} : pop(axes_.end() - 1);
}

StridedIterator::Axis StridedIterator::pop_densest(size_t operand) {
  const auto distance = [&](const Axis& axis) { return std::abs(axis.strides[operand]); };
  return axes_.empty() ? Axis{} : pop(std::ranges::min_element(axes_, {}, distance));
}

StridedIterator::Axis StridedIterator::pop(std::vector<Axis>::iterator axis) {
  const Axis popped = *axis;
  axes_.erase(axis);
  count_ = 1;
  for (const Axis& other : axes_) count_ *= other.size;
  return popped;
}

StridedIterator::Offsets StridedIterator::offsets(int64_t index) const {
  Offsets result = {};
  for (auto axis = axes_.rbegin(); index != 0; ++axis) {
    const int64_t position = index < axis->size ? index : index % axis->size;
    index = index < axis->size ? 0 : index / axis->size;
    for (size_t i = 0; i < operands_; ++i) result[i] += position * axis->strides[i];
  }
  return result;
}

int64_t row_stride_of(const Layout& result) {
  const StridedIterator rows(result, 0, result.rank() - 1);
  if (rows.count() <= 1 || result.shape.back() == 0) return result.shape.back();
  if (rows.innermost().size != rows.count())
    throw std::logic_error("a result's rows are not evenly spaced");
  return rows.innermost().strides[0];
}

}  // namespace ferrule::cpu
