// Laying out a thread's scratch memory.
#pragma once

#include <utility>

#include "runtime/memory.h"
#include "runtime/sizes.h"

namespace ferrule::cpu {

constexpr int64_t kFloatsPerLine = kAlignment / sizeof(float);

// A stride of an odd number of cache lines, so that rows do not all fall into one cache set.
template <class T = float>
constexpr int64_t staggered(int64_t count) {
  constexpr int64_t kPerLine = kAlignment / sizeof(T);
  return (ceil_div(count, kPerLine) | 1) * kPerLine;
}

template <class T>
struct ScratchArray {
  int64_t offset = 0;

  T* in(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + offset); }
};

// Places aligned arrays one after another, when a kernel is planned.
class ScratchLayout {
 public:
  template <class T>
  ScratchArray<T> add(int64_t count) {
    return {std::exchange(bytes_, bytes_ + round_up(count * sizeof(T), kAlignment))};
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace ferrule::cpu
