// Kernels that read no tensor.
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "cpu/kernels.h"

namespace ferrule::cpu {
namespace {

// SplitMix64: the n-th number of the stream that `key` names. Each is computed from its index
// alone, so threads need no shared state and the result does not depend on their number.
uint64_t random_bits(uint64_t key, uint64_t n) {
  uint64_t x = key + (n + 1) * 0x9e37'79b9'7f4a'7c15;
  x = (x ^ x >> 30) * 0xbf58'476d'1ce4'e5b9;
  x = (x ^ x >> 27) * 0x94d0'49bb'1331'11eb;
  return x ^ x >> 31;
}

template <class T>
T uniform(uint64_t bits) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  return static_cast<T>(bits >> (64 - kDigits)) / static_cast<T>(uint64_t{1} << kDigits);
}

template <class T>
void draw(T* result, int64_t begin, int64_t end, uint64_t key, bool normal) {
  for (int64_t i = begin; i < end; ++i) {
    result[i] = uniform<T>(random_bits(key, 2 * i));
    if (!normal) continue;
    const double radius =
        std::sqrt(-2 * std::log(1 - uniform<double>(random_bits(key, 2 * i + 1))));
    result[i] =
        static_cast<T>(radius) * std::cos(2 * std::numbers::pi_v<T> * result[i]);  // Box-Muller
  }
}

}  // namespace

Kernel make_integers(const Routines&, const Attributes& attributes) {
  return [ramp = attributes.flag("ramp")](const Signature& signature) {
    return Launch{[ramp, count = signature.operands[0].count(),
                   numbers = signature.parameters](const Frame& frame) {
      int64_t* result = frame.operand<int64_t>(0);
      if (ramp) return std::iota(result, result + count, int64_t{0});
      std::ranges::copy(numbers, result);
    }};
  };
}

Kernel make_random(const Routines&, const Attributes& attributes) {
  const bool normal = attributes.flag("normal");
  const int64_t seed = attributes.get<int64_t>("seed");
  return [=](const Signature& signature) {
    return Launch{[=, dtype = signature.operands[0].dtype,
                   count = signature.operands[0].count()](const Frame& frame) {
      Randomness& state = frame.randomness;
      const uint64_t origin = random_bits(seed < 0 ? state.entropy : seed, 0);
      const uint64_t key = random_bits(random_bits(origin, state.run), state.draws++);
      frame.for_ranges(count, normal ? 60 : 5, [&](int64_t begin, int64_t end, int) {
        dtype == DType::kFloat32 ? draw(frame.operand<float>(0), begin, end, key, normal)
                                 : draw(frame.operand<double>(0), begin, end, key, normal);
      });
    }};
  };
}

}  // namespace ferrule::cpu
