// Tensors as kernels see them. Generated code builds each from literals wherever a size is fixed,
// so once a kernel is inlined its divisions are by constants and its unit strides are gone.
#pragma once

#include "cuda/device/interface.h"

namespace ferrule::cuda {

using Index = int64_t;

inline Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

template <int kRank>
struct Point {
  Index at[kRank];

  Index& operator[](int axis) { return at[axis]; }
  Index operator[](int axis) const { return at[axis]; }

  // Of a shape's axes before `end`: how many positions they have, and which is the n-th.
  Index count(int end = kRank) const {
    Index product = 1;
#pragma unroll
    for (int axis = 0; axis < end; ++axis) product *= at[axis];
    return product;
  }

  Point position(Index n, int end = kRank) const {
    Point point = {};
#pragma unroll
    for (int axis = end - 1; axis > 0; --axis) {
      point[axis] = static_cast<uint64_t>(n) % static_cast<uint64_t>(at[axis]);
      n = static_cast<uint64_t>(n) / static_cast<uint64_t>(at[axis]);
    }
    point[0] = n;
    return point;
  }
};

template <class T, int kRank>
struct View {
  T* data;
  Point<kRank> shape, strides;

  T& operator[](const Point<kRank>& point) const {
    Index offset = 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) offset += point[axis] * strides[axis];
    return data[offset];
  }

  template <class... Indices>
  T& operator()(Indices... indices) const {
    return (*this)[{{static_cast<Index>(indices)...}}];
  }

  // The last two axes, at a point whose last two coordinates are 0.
  View<T, 2> matrix(const Point<kRank>& point) const {
    return {&(*this)[point],
            {{shape[kRank - 2], shape[kRank - 1]}},
            {{strides[kRank - 2], strides[kRank - 1]}}};
  }

  // Of `[outer, size, inner]`, the n-th of the `outer * inner` vectors along the middle axis.
  View<T, 1> line(Index n) const {
    return {&(*this)(n / shape[2], 0, n % shape[2]), {{shape[1]}}, {{strides[1]}}};
  }

  Index lines() const { return shape[0] * shape[2]; }
};

// An element of the widest type, which is only ever moved.
struct SixteenBytes {
  uint64_t halves[2];
};

// Calls `body(point)` once for each position, neighbouring threads taking neighbouring positions.
template <int kRank, class Body>
void for_each_position(const Point<kRank>& shape, Body body) {
  const Index count = shape.count(), step = Index{kThreads} * gridDim.x;
  for (Index n = Index{kThreads} * blockIdx.x + threadIdx.x; n < count; n += step) {
    body(shape.position(n));
  }
}

}  // namespace ferrule::cuda
