// Kernels that rank the elements of a line: arg-min and arg-max, top-k, non-maximum suppression.
#pragma once

#include "cuda/device/team.h"
#include "scalar/selection.h"

namespace ferrule::cuda {

using scalar::Ranked;

struct First {
  Ranked operator()(Ranked a, Ranked b) const { return b < a ? b : a; }
};

inline Ranked last_of_all() { return {~uint64_t{0}, scalar::highest<Index>()}; }

template <bool kLargest, class T>
Ranked ranked(T x, Index index) {
  return {kLargest ? ~scalar::sort_key(x) : scalar::sort_key(x), index};
}

template <int kTeam, bool kLargest, class T>
void arg_reduce(View<Index, 3> result, View<const T, 3> source) {
  Team<kTeam>::for_each_line(source.lines(), [&](Index line, bool writes) {
    const auto x = source.line(line);
    const Ranked best = Team<kTeam>::fold(0, x.shape[0], last_of_all(), First{}, [&](Index i) {
      return scalar::is_nan(x(i)) ? Ranked{0, i} : ranked<kLargest>(x(i), i);
    });
    if (writes && Team<kTeam>::member() == 0) result.line(line)(0) = best.index;
  });
}

// For a small k: each pass over the line finds the first element after the last one found.
template <int kTeam, bool kLargest, class T>
void top_few(View<T, 3> values, View<Index, 3> indices, View<const T, 3> source) {
  Team<kTeam>::for_each_line(source.lines(), [&](Index line, bool writes) {
    const auto x = source.line(line);
    Ranked found = {0, -1};
    for (Index place = 0; place < values.shape[1]; ++place) {
      found = Team<kTeam>::fold(0, x.shape[0], last_of_all(), First{}, [&](Index i) {
        const Ranked item = ranked<kLargest>(x(i), i);
        return found < item ? item : last_of_all();
      });
      if (!writes || Team<kTeam>::member() != 0) continue;
      values.line(line)(place) = x(found.index);
      indices.line(line)(place) = found.index;
    }
  });
}

// A block ranks a line into `items`, by a bitonic network in which every comparison points the same
// way. The items that a power of two would add would never move, so any size will do.
template <bool kLargest, class T>
void sort(View<const T, 1> x, Ranked* items) {
  const Index size = x.shape[0];
  Block::share(0, size, [&](Index i) {
    const Ranked item = ranked<kLargest>(x(i), i);
    items[i] = item;
  });
  __syncthreads();
  const auto exchange = [&](Index mask) {
    Block::share(0, size, [&](Index i) {
      const Index partner = i ^ mask;
      if (partner < i || partner >= size) return;
      const Ranked low = items[i], high = items[partner];
      if (high < low) items[i] = high, items[partner] = low;
    });
    __syncthreads();
  };
  for (Index half = 1; half < size; half *= 2) {
    exchange(2 * half - 1);
    for (Index distance = half / 2; distance > 0; distance /= 2) exchange(distance);
  }
}

// `room` has two words for each element of `source`.
template <bool kLargest, class T>
void top_sorted(View<T, 3> values, View<Index, 3> indices, View<Index, 1> room,
                View<const T, 3> source) {
  Block::for_each_line(source.lines(), [&](Index line, bool) {
    const auto x = source.line(line);
    Ranked* items = reinterpret_cast<Ranked*>(room.data) + line * x.shape[0];
    sort<kLargest>(x, items);
    Block::share(0, values.shape[1], [&](Index place) {
      values.line(line)(place) = x(items[place].index);
      indices.line(line)(place) = items[place].index;
    });
  });
}

// A block for each image and class takes the boxes in order, holding each against all those taken.
// `room` has two words for each score.
inline void suppress(View<Index, 3> result, View<Index, 1> room, View<const float, 3> boxes,
                     View<const float, 3> scores, View<const float, 1> most_overlap,
                     View<const float, 1> floor) {
  const Index classes = scores.shape[1], count = scores.shape[2], limit = result.shape[2];
  Block::for_each_line(scores.shape[0] * classes, [&](Index line, bool) {
    const View<const float, 1> score{scores.data + line * count, {{count}}, {{1}}};
    const auto box = [&](Index i) { return scalar::Box(&boxes(line / classes, i, 0)); };
    Ranked* items = reinterpret_cast<Ranked*>(room.data) + line * count;
    sort<true>(score, items);
    Index* taken = result.data + line * limit;
    Index total = 0;
    for (Index place = 0; place < count && total < limit; ++place) {
      const Index candidate = items[place].index;
      if (!(score(candidate) > floor(0))) continue;
      bool hidden = false;
      Block::share(0, total, [&](Index i) {
        hidden |= box(candidate).overlap(box(taken[i])) > most_overlap(0);
      });
      if (__syncthreads_or(hidden)) continue;
      if (total % kThreads == threadIdx.x) taken[total] = candidate;  // the one that will read it
      ++total;
    }
    Block::share(total, limit, [&](Index i) { taken[i] = -1; });
  });
}

}  // namespace ferrule::cuda
