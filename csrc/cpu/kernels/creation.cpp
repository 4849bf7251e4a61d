// Kernels that read no tensor.
#include <numeric>

#include "cpu/kernels/kernels.h"
#include "scalar/random.h"

namespace ferrule::cpu {
namespace {

template <class T>
void draw(T* result, int64_t begin, int64_t end, uint64_t key, bool normal) {
  for (int64_t i = begin; i < end; ++i) {
    result[i] = normal ? scalar::normal<T>(key, i) : scalar::uniform<T>(key, i);
  }
}

}  // namespace

Kernel make_integers(Loader&, const Attributes& attributes) {
  return [ramp = attributes.flag("ramp")](const Signature& signature) {
    return Launch{[ramp, count = signature.operands[0].count(),
                   numbers = signature.parameters](const Frame& frame) {
      int64_t* result = frame.operand<int64_t>(0);
      if (ramp) return std::iota(result, result + count, int64_t{0});
      std::ranges::copy(numbers, result);
    }};
  };
}

Kernel make_random(Loader&, const Attributes& attributes) {
  const bool normal = attributes.flag("normal");
  const int64_t seed = attributes.get<int64_t>("seed");
  return [=](const Signature& signature) {
    return Launch{[=, dtype = signature.operands[0].dtype,
                   count = signature.operands[0].count()](const Frame& frame) {
      const uint64_t key = frame.randomness.next_key(seed);
      frame.for_ranges(count, normal ? 60 : 5, [&](int64_t begin, int64_t end, int) {
        dtype == DType::kFloat32 ? draw(frame.operand<float>(0), begin, end, key, normal)
                                 : draw(frame.operand<double>(0), begin, end, key, normal);
      });
    }};
  };
}

}  // namespace ferrule::cpu
