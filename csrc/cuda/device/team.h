// Threads that work together on one line of a tensor, and the ways that they combine elements.
#pragma once

#include "cuda/device/view.h"
#include "scalar/arithmetic.h"

namespace ferrule::cuda {

constexpr int kWarp = 32, kWarps = kThreads / kWarp;
constexpr unsigned kWholeWarp = 0xffff'ffff;

struct Sum {
  template <class T>
  T operator()(T a, T b) const {
    return scalar::add(a, b);
  }
};

struct Product {
  template <class T>
  T operator()(T a, T b) const {
    return scalar::multiply(a, b);
  }
};

struct Min {
  template <class T>
  T operator()(T a, T b) const {
    return scalar::minimum(a, b);
  }
};

struct Max {
  template <class T>
  T operator()(T a, T b) const {
    return scalar::maximum(a, b);
  }
};

// Passes a value of any type through a warp shuffle, a word at a time.
template <class T, class Shuffle>
T shuffled(T value, Shuffle shuffle) {
  if constexpr (sizeof(T) < sizeof(unsigned)) {
    return static_cast<T>(shuffle(static_cast<unsigned>(value)));
  } else {
    struct Parts {
      unsigned words[sizeof(T) / sizeof(unsigned)];
    };
    auto parts = std::bit_cast<Parts>(value);
#pragma unroll
    for (unsigned& word : parts.words) word = shuffle(word);
    return std::bit_cast<T>(parts);
  }
}

// Over each kLanes neighbouring lanes.
template <int kLanes = kWarp, class T, class Combine>
T warp_total(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, shuffled(value, [=](unsigned word) {
                      return __shfl_xor_sync(kWholeWarp, word, distance);
                    }));
  }
  return value;
}

// A block is split into teams of kSize. A warp or a whole block suits a line whose elements are
// neighbours in memory. Teams of any other size are interleaved, so that a warp reads the same
// element of neighbouring lines.
template <int kSize>
struct Team {
  static_assert(kSize <= kWarp || kSize == kThreads);

  static constexpr int kTeams = kThreads / kSize;
  static constexpr bool kInterleaved = kSize < kWarp;

  static int member() { return kInterleaved ? threadIdx.x / kTeams : threadIdx.x % kSize; }
  static int number() { return kInterleaved ? threadIdx.x % kTeams : threadIdx.x / kSize; }

  // Calls `body(line, writes)`. All of a block must reach each barrier, so a team with no line of
  // its own repeats the last, and must not write.
  template <class Body>
  static void for_each_line(Index lines, Body body) {
    for (Index first = Index{kTeams} * blockIdx.x; first < lines;
         first += Index{kTeams} * gridDim.x) {
      body(scalar::minimum(first + number(), lines - 1), first + number() < lines);
    }
  }

  // Calls `body(i)` for this member's share of [begin, end).
  template <class Body>
  static void share(Index begin, Index end, Body body) {
    for (Index i = begin + member(); i < end; i += kSize) body(i);
  }

  // Gives every member the combination of all their values, in an order that never varies.
  template <class T, class Combine>
  static T total(T value, Combine combine) {
    if constexpr (!kInterleaved) value = warp_total(value, combine);
    if constexpr (kSize != 1 && kSize != kWarp) {
      __shared__ T values[kThreads];
      values[threadIdx.x] = value;
      __syncthreads();
      constexpr int kStep = kInterleaved ? kTeams : kWarp;
      value = values[number()];
#pragma unroll
      for (int other = kStep; other < kThreads; other += kStep) {
        value = combine(value, values[number() + other]);
      }
      __syncthreads();
    }
    return value;
  }

  // The combination of `term(i)` over [begin, end).
  template <class T, class Combine, class Term>
  static T fold(Index begin, Index end, T identity, Combine combine, Term term) {
    T value = identity;
    share(begin, end, [&](Index i) { value = combine(value, static_cast<T>(term(i))); });
    return total(value, combine);
  }
};

using Block = Team<kThreads>;

}  // namespace ferrule::cuda
