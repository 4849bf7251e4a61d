// What top-k and non-maximum suppression compare.
#pragma once

#include "scalar/arithmetic.h"

namespace ferrule::scalar {

// Orders by key and then by index, which is total, so any sort of these is stable.
struct Ranked {
  uint64_t key;
  int64_t index;

  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

// An integer in the same order as the numbers: the two zeros are equal, and NaN is the largest.
template <class T>
uint64_t sort_key(T x) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::floating_point<T>) {
    if (is_nan(x)) return ~uint64_t{0};
    const uint64_t bits = std::bit_cast<uint64_t>(static_cast<double>(x) + 0.0);
    return bits & kSign ? ~bits : bits | kSign;
  } else {
    return std::is_unsigned_v<T> ? static_cast<uint64_t>(x) : static_cast<uint64_t>(x) ^ kSign;
  }
}

class Box {
 public:
  explicit Box(const float* corners)
      : top_(minimum(corners[0], corners[2])),
        left_(minimum(corners[1], corners[3])),
        bottom_(maximum(corners[0], corners[2])),
        right_(maximum(corners[1], corners[3])) {}

  float top() const { return top_; }
  float left() const { return left_; }
  float bottom() const { return bottom_; }
  float right() const { return right_; }

  // Intersection over union.
  float overlap(const Box& other) const {
    const float height = minimum(bottom_, other.bottom_) - maximum(top_, other.top_);
    const float width = minimum(right_, other.right_) - maximum(left_, other.left_);
    const float shared = maximum(height, 0.0f) * maximum(width, 0.0f);
    return shared / (area() + other.area() - shared);
  }

 private:
  float area() const { return (bottom_ - top_) * (right_ - left_); }

  float top_, left_, bottom_, right_;
};

}  // namespace ferrule::scalar
