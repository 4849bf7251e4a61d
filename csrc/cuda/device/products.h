// Matrix products and convolutions that the libraries decline: other element types, more than three
// axes, odd strides or addresses.
//
// A block makes a 64 x 64 tile of the result, 16 steps of the sum at a time through shared memory.
// A thread keeps 4 x 4 of it, 16 apart each way, so that a warp reads without bank conflicts and
// writes neighbours. Each 16 steps are summed apart first, which keeps long sums accurate.
#pragma once

#include "cuda/device/windows.h"

namespace ferrule::cuda {

constexpr int kTile = 64, kTileDepth = 16, kTileThreads = 16, kPerThread = kTile / kTileThreads;

template <class T>
T multiply_add(T a, T b, T sum) {
  if constexpr (std::floating_point<T>) {
    return std::fma(a, b, sum);
  } else {
    return scalar::add(sum, scalar::multiply(a, b));
  }
}

// `left(matrix, row, step)` times `right(matrix, step, column)`, into `store(matrix, row, column,
// sum)`. `shape` is [matrices, rows, columns].
template <class T, class Left, class Right, class Store>
void multiply_tiles(Point<3> shape, Index depth, Left left, Right right, Store store) {
  __shared__ T lefts[kTileDepth][kTile + 1], rights[kTileDepth][kTile];
  const Point<3> tiles{{shape[0], ceil_div(shape[1], kTile), ceil_div(shape[2], kTile)}};
  const int x = threadIdx.x % kTileThreads, y = threadIdx.x / kTileThreads;
  for (Index n = blockIdx.x; n < tiles.count(); n += gridDim.x) {
    const Point<3> tile = tiles.position(n);
    const Index matrix = tile[0], top = tile[1] * kTile, side = tile[2] * kTile;
    T sums[kPerThread][kPerThread] = {};
    for (Index step = 0; step < depth; step += kTileDepth) {
#pragma unroll 1
      for (int i = 0; i < kTile; i += kTileThreads) {
        const Index row = top + y + i, column = side + x + i;
        lefts[x][y + i] = row < shape[1] && step + x < depth ? left(matrix, row, step + x) : T{0};
        rights[y][x + i] =
            column < shape[2] && step + y < depth ? right(matrix, step + y, column) : T{0};
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kPerThread * kPerThread; ++i) {
        const int row = i / kPerThread, column = i % kPerThread;
        T part = 0;
#pragma unroll
        for (int k = 0; k < kTileDepth; ++k) {
          part = multiply_add(lefts[k][y + row * kTileThreads],
                              rights[k][x + column * kTileThreads], part);
        }
        sums[row][column] = scalar::add(sums[row][column], part);
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kPerThread * kPerThread; ++i) {
      const Index row = top + y + i / kPerThread * kTileThreads;
      const Index column = side + x + i % kPerThread * kTileThreads;
      if (row < shape[1] && column < shape[2]) {
        store(matrix, row, column, sums[i / kPerThread][i % kPerThread]);
      }
    }
  }
}

template <class Result, class T>
void matmul(View<Result, 3> result, View<const T, 3> left, View<const T, 3> right) {
  using Wide = scalar::Wide<T>;
  multiply_tiles<Wide>(
      result.shape, left.shape[2],
      [&](Index matrix, Index row, Index step) {
        return left.template read<Wide, 1>({{matrix, row, step}}).at[0];
      },
      [&](Index matrix, Index step, Index column) {
        return right.template read<Wide, 1>({{matrix, step, column}}).at[0];
      },
      [&](Index matrix, Index row, Index column, Wide sum) {
        const auto rounded = scalar::convert<Result>(sum);
        result(matrix, row, column) = rounded;
      });
}

// A product for each group, whose left matrix is the image's windows, read in place. `result` and
// `weights`, which are [filters, window..., channels / groups], are dense.
template <int kAxes, class T>
void conv(View<T, kAxes + 2> result, View<const T, kAxes + 2> image,
          View<const T, kAxes + 2> weights, Window<kAxes> window, Index groups) {
  using Wide = scalar::Wide<T>;
  const Index filters = weights.shape[0] / groups, channels = weights.shape[kAxes + 1];
  const Index depth = window.shape.count() * channels;
  multiply_tiles<Wide>(
      {{groups, result.shape.count(kAxes + 1), filters}}, depth,
      [&](Index group, Index place, Index step) {
        Point<kAxes + 2> at = result.shape.position(place, kAxes + 1);
        at[kAxes + 1] = group * channels + step % channels;
        return window.template read<1>(image, at, step / channels, Wide{0}).at[0];
      },
      [&](Index group, Index step, Index filter) {
        const T weight = weights.data[(group * filters + filter) * depth + step];
        return scalar::widen(weight);
      },
      [&](Index group, Index place, Index filter, Wide sum) {
        const auto rounded = scalar::convert<T>(sum);
        result.data[(place * groups + group) * filters + filter] = rounded;
      });
}

// Adds `terms` of its shape to a matrix of sums, in place, and perhaps takes the ReLU.
template <int kRun, bool kRelu, class Sums, class... Terms>
void finish(Sums sums, Terms... terms) {
  const auto compute = [](float sum, auto... added) {
    return kRelu ? scalar::maximum((sum + ... + added), 0.0f) : (sum + ... + added);
  };
  for_each_position<kRun>(sums.shape, [&](Point<2> at) {
    sums.write(at, mapped(compute, sums.template read<float, kRun>(at),
                          terms.template read<float, kRun>(at)...));
  });
}

}  // namespace ferrule::cuda
