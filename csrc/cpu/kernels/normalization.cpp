// Softmax and layer norm, a row at a time, so that their several passes stay in the L1 cache.
#include <cmath>

#include "cpu/kernels/kernels.h"

namespace ferrule::cpu {
namespace {

// `body(frame, source, size, result)` computes one row.
template <class Body>
Launch for_each_row(const Signature& signature, Body body) {
  return {[body, rows = signature.operands[0].shape[0],
           size = signature.operands[0].shape[1]](const Frame& frame) {
    frame.for_ranges(rows, 40 + size, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        body(frame, frame.operand<float>(1) + row * size, size,
             frame.operand<float>(0) + row * size);
      }
    });
  }};
}

}  // namespace

Kernel make_softmax(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  return [&routines, log = attributes.flag("log")](const Signature& signature) {
    return for_each_row(signature, [&routines, log](const Frame&, const float* source, int64_t size,
                                                    float* result) {
      const auto [shift, sum] = routines.exponentiate(source, size, result);
      if (!log) return routines.scale_row(result, 1 / sum, size, result);
      if (!(sum > 0)) return static_cast<void>(std::fill_n(result, size, NAN));
      // The sum is 1 and a rest, which must not be rounded away where it is all of the result.
      result[std::find(source, source + size - 1, shift) - source] = 0;
      const float log_sum = std::log1p(routines.reduce_row(Reduction::kSum, result, size));
      for (int64_t i = 0; i < size; ++i) result[i] = source[i] - shift - log_sum;
    });
  };
}

Kernel make_layer_norm(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  const auto epsilon = static_cast<float>(attributes.get<double>("epsilon"));
  return [&routines, epsilon, center = attributes.flag("center")](const Signature& signature) {
    return for_each_row(signature, [=, &routines](const Frame& frame, const float* source,
                                                  int64_t size, float* result) {
      routines.layer_norm(source, frame.operand<float>(2), frame.operand<float>(3), size, epsilon,
                          center, result);
    });
  };
}

}  // namespace ferrule::cpu
