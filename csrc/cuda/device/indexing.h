// Reading and writing by index, a thread for each element. Every index is checked as it is used.
#pragma once

#include "cuda/device/checks.h"
#include "cuda/device/team.h"

namespace ferrule::cuda {

// An element whose index is out of range is zero, so that nothing after it reads stale memory.
template <class T>
void gather(View<T, 3> result, View<const T, 3> source, View<const Index, 1> indices,
            Checks checks) {
  for_each_position(result.shape, [&](Point<3> at) {
    const Index index = checks.wrapped(indices(at[1]), source.shape[1]);
    result[at] = index < 0 ? T{} : source(at[0], index, at[2]);
  });
}

inline void wrap_index(View<Index, 1> result, View<const Index, 1> indices, Index size,
                       bool from_end, Checks checks) {
  for_each_position(result.shape, [&](Point<1> at) {
    result[at] = scalar::maximum(checks.wrapped(indices[at], size, from_end), Index{0});
  });
}

// Where indices repeat, the last update wins. `find_winners` finds it for each row, and
// `scatter_winners` then writes those alone. All three touch only the rows that are updated.
inline void clear_winners(View<Index, 1> winners, View<const Index, 1> indices, Checks checks) {
  for_each_position(indices.shape, [&](Point<1> at) {
    const Index row = checks.wrapped(indices[at], winners.shape[0]);
    if (row >= 0) winners(row) = -1;
  });
}

inline void find_winners(View<Index, 1> winners, View<const Index, 1> indices, Checks checks) {
  for_each_position(indices.shape, [&](Point<1> at) {
    const Index row = checks.wrapped(indices[at], winners.shape[0]);
    if (row >= 0)
      atomicMax(reinterpret_cast<long long*>(&winners(row)), static_cast<long long>(at[0]));
  });
}

template <class T>
void scatter_winners(View<T, 2> result, View<const Index, 1> indices, View<const T, 2> updates,
                     View<const Index, 1> winners, Checks checks) {
  for_each_position(updates.shape, [&](Point<2> at) {
    const Index row = checks.wrapped(indices(at[0]), result.shape[0]);
    if (row >= 0 && winners(row) == at[0]) result(row, at[1]) = updates[at];
  });
}

// An element under four bytes is swapped within its aligned word, which allocations always hold.
template <class T, class Combine>
void combine_atomically(T* target, T value, Combine combine) {
  using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;
  if constexpr (std::is_same_v<Combine, Sum> && sizeof(T) >= 4) {
    using Addend = std::conditional_t<std::floating_point<T>, T, Word>;
    atomicAdd(reinterpret_cast<Addend*>(target), static_cast<Addend>(value));
  } else {
    struct Elements {
      T at[sizeof(Word) / sizeof(T)];
    };
    const uint64_t address = reinterpret_cast<uint64_t>(target), offset = address % sizeof(Word);
    Word* word = reinterpret_cast<Word*>(address - offset);
    for (Word seen = *word;;) {
      auto elements = std::bit_cast<Elements>(seen);
      elements.at[offset / sizeof(T)] = combine(elements.at[offset / sizeof(T)], value);
      const Word found = atomicCAS(word, seen, std::bit_cast<Word>(elements));
      if (found == seen) return;
      seen = found;
    }
  }
}

template <class T, class Combine>
void scatter_combining(View<T, 2> result, View<const Index, 1> indices, View<const T, 2> updates,
                       Combine combine, Checks checks) {
  for_each_position(updates.shape, [&](Point<2> at) {
    const Index row = checks.wrapped(indices(at[0]), result.shape[0]);
    if (row >= 0) combine_atomically(&result(row, at[1]), updates[at], combine);
  });
}

}  // namespace ferrule::cuda
