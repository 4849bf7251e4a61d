// The LightProducts of x86 CPUs without VNNI.
#pragma once

#include "cpu/micro/gemm/int8/quads.h"

namespace ferrule::cpu::FERRULE_ISA {

// Two steps at once, with four terms summed in 16 bits. That is exact if their bytes add up to at
// most 256, as after a ReLU nearly all do.
struct LightForm {
  static constexpr int kRows = 4, kSize = 1, kQuads = kRunBytes / kQuad, kHeaviest = 256;
  struct Run {
    Bits first, second;
  };
  static Run left(const uint8_t* bytes) {
    return {repeated_word(bytes), repeated_word(bytes + kQuad)};
  }
  static Run right(Bits first, Bits second) { return {first, second}; }
  static Bits add(Bits sums, Run left, Run right) {
    return sums +
           sum_halves(sum_pairs(left.first, right.first) + sum_pairs(left.second, right.second));
  }
};

inline int64_t find_heavy(ByteRows rows, int64_t depth, ByteRun* runs, int64_t most) {
  using Runs = uint64_t __attribute__((vector_size(kVectorBytes)));
  int64_t count = 0;
  for (int64_t row = 0; row < rows.rows; ++row) {
    const uint8_t* const bytes = rows.data + row * rows.stride;
    for (int64_t k = 0; k < depth; k += kVectorBytes) {
      const Shorts pairs = sum_pairs(read<Bits>(bytes + k), Bits{} + 0x0101'0101);
      const Shorts sums = as<Shorts>(as<Runs>(pairs) << 32) + pairs;
      for (uint32_t bits = lane_bits(as<Ints>(sums > LightForm::kHeaviest) != 0) & 0xaaaa;
           bits != 0; bits &= bits - 1) {
        const int64_t start = k + __builtin_ctz(bits) / 2 * kRunBytes;
        if (start >= depth) break;
        if (count == most) return count + 1;
        runs[count] = {row, start, {}};
        __builtin_memcpy(runs[count++].bytes, bytes + start, kRunBytes);
      }
    }
  }
  return count;
}

[[gnu::flatten]] inline void add_runs(const PanelProduct& product, const ByteRun* runs,
                                      int64_t count, int64_t first) {
  const auto* const panel = static_cast<const int8_t*>(product.panel);
  auto* const sums = static_cast<uint32_t*>(product.output.data);
  const int64_t stride = product.output.row_stride;
  for (const ByteRun* run = runs; run != runs + count; ++run) {
    // A term on its own cannot saturate.
    const LightForm::Run left = LightForm::left(run->bytes);
    unrolled<kDotVectors>([&](int v) {
      uint32_t* const at = sums + (run->row - first) * stride + v * kLanes;
      const auto terms = [&](Bits quad, int64_t k) {
        const Bits right = read<Bits>(panel + k * kDotWidth + v * kVectorBytes);
        return sum_halves(sum_pairs(quad & 0x00ff'00ff, right)) +
               sum_halves(sum_pairs(quad & 0xff00'ff00, right));
      };
      write(at, read<Bits>(at) + terms(left.first, run->start) +
                    terms(left.second, run->start + kQuad));
    });
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
