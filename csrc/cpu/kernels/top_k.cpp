// The greatest or least elements along an axis, in order.
#include <span>

#include "cpu/kernels/kernels.h"
#include "cpu/tensor/dispatch.h"
#include "scalar/selection.h"

namespace ferrule::cpu {
namespace {

using scalar::Ranked, scalar::sort_key;

constexpr int64_t kHeapAdvantage = 16;  // a small heap turns most items away in one comparison

// Leaves the first `k` at the front of `items`, which has room for the whole line.
template <class T>
void rank(const Routines& routines, const T* line, int64_t step, bool largest, int64_t k,
          std::span<Ranked> items) {
  const int64_t size = std::ssize(items);
  const auto ranked = [&](int64_t i) {
    return Ranked{sort_key(line[i * step]) ^ (largest ? ~uint64_t{0} : 0), i};
  };
  const auto first = items.begin(), end = first + k;
  const bool keeps_heap = k * kHeapAdvantage < size;
  for (int64_t i = 0; i < (keeps_heap ? k : size); ++i) items[i] = ranked(i);
  if (!keeps_heap) {
    std::nth_element(first, end, items.end());
    return std::sort(first, end);
  }
  std::make_heap(first, end);
  for (int64_t i = k; i < size; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      const float sign = largest ? 1 : -1;
      if (step == 1) i += routines.find_beyond(line + i, size - i, sign, sign * line[first->index]);
    }
    if (i == size || *first < ranked(i)) continue;
    std::pop_heap(first, end);
    end[-1] = ranked(i);
    std::push_heap(first, end);
  }
  std::sort_heap(first, end);
}

}  // namespace

Kernel make_top_k(Loader& loader, const Attributes& attributes) {
  return [&routines = loader.catalog.routines(),
          largest = attributes.flag("largest")](const Signature& signature) {
    const Layout& source = signature.operands[2];
    const int64_t outer = source.shape[0], size = source.shape[1], inner = source.shape[2],
                  k = signature.operands[0].shape[1];
    return with_native_type(source.dtype, [&]<class T>(T) {
      const auto run = [=, &routines](const Frame& frame) {
        frame.for_ranges(
            outer * inner, 4 * size + 50 * k, [&](int64_t begin, int64_t end, int thread) {
              const std::span items(reinterpret_cast<Ranked*>(frame.scratch(thread)), size);
              for (int64_t line = begin; line < end; ++line) {
                const T* values = frame.operand<T>(2) + line / inner * size * inner + line % inner;
                rank(routines, values, inner, largest, k, items);
                for (int64_t i = 0, at = line / inner * k * inner + line % inner; i < k;
                     ++i, at += inner) {
                  frame.operand<T>(0)[at] = values[items[i].index * inner];
                  frame.operand<int64_t>(1)[at] = items[i].index;
                }
              }
            });
      };
      return Launch{run, size * static_cast<int64_t>(sizeof(Ranked))};
    });
  };
}

}  // namespace ferrule::cpu
