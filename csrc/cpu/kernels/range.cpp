// The least and the greatest of a tensor, which dynamic quantisation starts from. It is read from
// memory once, and each thread reads the part that it is likely to have written.
#include <array>

#include "cpu/kernels/kernels.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kStretch = 4096;  // floats, which stay in the L1 cache for the second look
constexpr int64_t kMaxParts = 64;

}  // namespace

Kernel make_range(Loader& loader, const Attributes&) {
  const Routines& routines = loader.catalog.routines();
  return [&routines](const Signature& signature) {
    const int64_t size = signature.operands[1].count();
    const int64_t parts = std::clamp<int64_t>(size / kStretch, 1, kMaxParts);
    return Launch{[=, &routines](const Frame& frame) {
      std::array<float, kMaxParts> lows, highs;
      const auto extreme = [&](Reduction reduction, float so_far, const float* row, int64_t count) {
        const float pair[] = {so_far, routines.reduce_row(reduction, row, count)};
        return routines.reduce_row(reduction, pair, 2);
      };
      frame.for_ranges(parts, size / parts / 2, [&](int64_t begin, int64_t end, int) {
        for (int64_t part = begin; part < end; ++part) {
          float low = std::numeric_limits<float>::infinity(), high = -low;
          const int64_t stop = size * (part + 1) / parts;
          for (int64_t at = size * part / parts; at < stop; at += kStretch) {
            const int64_t count = std::min(kStretch, stop - at);
            low = extreme(Reduction::kMin, low, frame.operand<float>(1) + at, count);
            high = extreme(Reduction::kMax, high, frame.operand<float>(1) + at, count);
          }
          lows[part] = low, highs[part] = high;
        }
      });
      frame.operand<float>(0)[0] = routines.reduce_row(Reduction::kMin, lows.data(), parts);
      frame.operand<float>(0)[1] = routines.reduce_row(Reduction::kMax, highs.data(), parts);
    }};
  };
}

}  // namespace ferrule::cpu
