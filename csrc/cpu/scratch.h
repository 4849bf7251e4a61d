// Laying out a thread's scratch memory.
#pragma once

#include <utility>

#include "runtime/memory.h"
#include "runtime/sizes.h"

namespace ferrule::cpu {

constexpr int64_t kFloatsPerLine = kAlignment / sizeof(float);

// A stride of an odd number of cache lines, so that rows do not all fall into one cache set.
constexpr int64_t staggered(int64_t floats) {
  return (ceil_div(floats, kFloatsPerLine) | 1) * kFloatsPerLine;
}

// Cuts aligned arrays off a block. With no block, it only measures them.
class Carver {
 public:
  explicit Carver(std::byte* start) : start_(start) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t offset = std::exchange(bytes_, bytes_ + round_up(count * sizeof(T), kAlignment));
    return reinterpret_cast<T*>(start_ == nullptr ? nullptr : start_ + offset);
  }

  int64_t bytes() const { return bytes_; }

 private:
  std::byte* start_;
  int64_t bytes_ = 0;
};

}  // namespace ferrule::cpu
