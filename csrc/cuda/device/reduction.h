// Reductions and scans along the middle axis of [outer, size, inner]. Totals of floats are kept in
// float64, which costs nothing beside the reads.
#pragma once

#include "cuda/device/team.h"

namespace ferrule::cuda {

// Each line is cut into as many parts as `result` has along its middle axis. More than one spreads
// a few long lines over the whole GPU, and leaves the rest to a second launch.
template <int kTeam, class Result, class T, class Combine>
void reduce(View<Result, 3> result, View<const T, 3> source, Combine combine,
            scalar::Total<scalar::Wide<T>> identity) {
  const Index size = source.shape[1], lines = source.lines();
  const Index parts = result.shape[1], length = ceil_div(size, parts);
  Team<kTeam>::for_each_line(lines * parts, [&](Index item, bool writes) {
    const Index part = item / lines, begin = part * length;
    const auto line = source.line(item % lines);
    const auto total = Team<kTeam>::fold(
        begin, scalar::minimum(begin + length, size), identity, combine,
        [&](Index i) { return line.template read<scalar::Wide<T>, 1>({{i}}).at[0]; });
    if (writes && Team<kTeam>::member() == 0) {
      result.line(item % lines)(part) = static_cast<Result>(total);
    }
  });
}

// A thread for each line.
template <class T, class Combine>
void scan_in_turn(View<T, 3> result, View<const T, 3> source, Combine combine,
                  scalar::Total<T> identity) {
  for_each_position(Point<1>{{source.lines()}}, [&](Point<1> line) {
    const auto from = source.line(line[0]);
    const auto to = result.line(line[0]);
    auto total = identity;
    for (Index i = 0; i < source.shape[1]; ++i) {
      total = combine(total, static_cast<scalar::Total<T>>(from(i)));
      to(i) = static_cast<T>(total);
    }
  });
}

// A block for each line, kThreads elements at a time: each warp scans its own by shuffles, and then
// takes in the totals of all before it.
template <class T, class Combine>
void scan_together(View<T, 3> result, View<const T, 3> source, Combine combine,
                   scalar::Total<T> identity) {
  using Total = scalar::Total<T>;
  __shared__ Total warp_totals[kWarps];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const Index size = source.shape[1];
  Block::for_each_line(source.lines(), [&](Index line, bool) {
    Total carried = identity;
    for (Index first = 0; first < size; first += kThreads) {
      const Index i = first + threadIdx.x;
      Total value = i < size ? static_cast<Total>(source.line(line)(i)) : identity;
#pragma unroll
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const Total earlier = shuffled(
            value, [=](unsigned word) { return __shfl_up_sync(kWholeWarp, word, distance); });
        if (lane >= distance) value = combine(earlier, value);
      }
      if (lane == kWarp - 1) warp_totals[warp] = value;
      __syncthreads();
#pragma unroll
      for (int other = 0; other < kWarps; ++other) {
        if (other == warp) value = combine(carried, value);
        carried = combine(carried, warp_totals[other]);
      }
      if (i < size) result.line(line)(i) = static_cast<T>(value);
      __syncthreads();
    }
  });
}

}  // namespace ferrule::cuda
