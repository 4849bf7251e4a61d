// Tensors as kernels see them. Generated code builds each from literals wherever a size is fixed,
// so once a kernel is inlined its divisions are by constants and its unit strides are gone.
#pragma once

#include "cuda/device/interface.h"
#include "scalar/casts.h"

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

// Neighbouring elements, which move 16 bytes at a time.
template <class T, int kLength>
struct alignas(sizeof(T) * kLength < 16 ? sizeof(T) * kLength : 16) Run {
  static Run of(T element) {
    Run run;
#pragma unroll
    for (T& each : run.at) each = element;
    return run;
  }

  T at[kLength];
};

// The run that starts at an address, which must be aligned for it.
template <int kLength, class T>
auto& run_at(T* start) {
  using Whole = Run<std::remove_const_t<T>, kLength>;
  return *reinterpret_cast<std::conditional_t<std::is_same_v<T, const T>, const Whole, Whole>*>(
      start);
}

// `function` of the runs' first elements, of their second, and so on.
template <class Function, int kLength, class... T>
auto mapped(Function function, const Run<T, kLength>&... runs) {
  Run<decltype(function(runs.at[0]...)), kLength> results;
#pragma unroll
  for (int i = 0; i < kLength; ++i) results.at[i] = function(runs.at[i]...);
  return results;
}

template <class To, class From, int kLength>
Run<To, kLength> converted(const Run<From, kLength>& run) {
  if constexpr (std::is_same_v<To, From>) {
    return run;
  } else {
    return mapped([](From x) { return scalar::convert<To>(x); }, run);
  }
}

// Along the last axis, runs of kAligned elements are known to be dense and aligned.
template <class T, int kRank, int kAligned = 1>
struct View {
  using Element = std::remove_const_t<T>;
  static constexpr int kAxes = kRank;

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

  // A run along the last axis, from a multiple of its length, in whatever type it is wanted.
  template <class To, int kLength>
  Run<To, kLength> read(const Point<kRank>& first) const {
    const T* start = &(*this)[first];
    Run<Element, kLength> stored;
    if constexpr (kLength > 1 && kAligned % kLength == 0) {
      stored = run_at<kLength>(start);
    } else {
#pragma unroll
      for (int i = 0; i < kLength; ++i) stored.at[i] = start[i * strides[kRank - 1]];
    }
    return converted<To>(stored);
  }

  template <class From, int kLength>
  void write(const Point<kRank>& first, const Run<From, kLength>& run) const {
    T* start = &(*this)[first];
    const Run<T, kLength> stored = converted<T>(run);
    if constexpr (kLength > 1 && kAligned % kLength == 0) {
      run_at<kLength>(start) = stored;
    } else {
#pragma unroll
      for (int i = 0; i < kLength; ++i) start[i * strides[kRank - 1]] = stored.at[i];
    }
  }

  // The last two axes, at a point whose last two coordinates are 0.
  View<T, 2, kAligned> matrix(const Point<kRank>& point) const {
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

// Calls `body(point)` once for each position, or for the first of each kRun along the last axis.
// Neighbouring threads take neighbouring positions.
template <int kRun = 1, int kRank, class Body>
void for_each_position(Point<kRank> shape, Body body) {
  shape[kRank - 1] /= kRun;
  const Index count = shape.count(), step = Index{kThreads} * gridDim.x;
  for (Index n = Index{kThreads} * blockIdx.x + threadIdx.x; n < count; n += step) {
    Point<kRank> point = shape.position(n);
    point[kRank - 1] *= kRun;
    body(point);
  }
}

}  // namespace ferrule::cuda
