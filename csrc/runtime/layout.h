#pragma once

#include "runtime/dtype.h"
#include "runtime/sizes.h"

namespace ferrule {

// Where a tensor's elements lie. Strides count elements, and may be zero or negative.
struct Layout {
  DType dtype;
  Dims shape, strides;

  static Layout dense(DType dtype, const Dims& shape) {
    Dims strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
    return {dtype, shape, strides};
  }

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return product(shape); }

  // Whether it reaches more than one element along the axes from `first` on.
  bool varies(int first = 0) const {
    for (int axis = first; axis < rank(); ++axis) {
      if (shape[axis] != 1 && strides[axis] != 0) return true;
    }
    return false;
  }
};

}  // namespace ferrule
