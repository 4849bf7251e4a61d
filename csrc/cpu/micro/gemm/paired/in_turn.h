// How terms are paired where there are only 16 vector registers.
//
// Were all of a tile's vectors to pair at once, it would be so small that its loads took all the
// time. So a row's two vectors take turns: one takes two plain terms while the other takes their
// pair, whose sums can then overwrite the row's two numbers. That saves a quarter of the
// multiply-adds, and leaves ten registers for the tile. None is spare, which compilers do not
// manage without spills, hence the assembly.
//
// The loop all but fills Zen 3's dispatch, so its order counts: others take up to a tenth longer.
// Additions and multiply-adds alternate, and a weight's register is reloaded as soon as it is free.
#pragma once

#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kMaxRows = 5, kMaxVectors = 2;
constexpr int kPeriod = kLanes, kPhases = 2, kTermsPerPrefetch = kPeriod / 2;
constexpr int kInterleavedRows = kMaxRows;  // one stream from the L2 cache is quicker than five
constexpr double kProductCost = 0.82, kLeftCost = 22, kRightCost = 2, kSumCost = 7;

// Adds the terms up to `depth`, which is one period or several.
[[gnu::always_inline]] inline void add_periods(auto& tile, const float* const* rows, int64_t depth,
                                               const float* panel, PrefetchCursor& cursor) {
  const float* left = rows[0];
  const float* const last = panel + (depth - kPeriod) * kMaxVectors * kLanes;
  Vec s[kMaxRows][kMaxVectors] = {};
  tile.for_each([&](Vec& sum, int r, int v) { s[r][v] = sum; });
  // Registers 10 and 11 have b0 and b1 of the vector that pairs, and 12 and 13 those of the other.
  // The last period stands apart, since it must not load weights from beyond the panel.
  asm(R"(
    .macro ferrule_reload r, k, end, term, is_plain, register
      .if (\r == %c[rows] - 1) && (\k + 2 < \end)
        vmovups 64*(\k+2+\term)+32*((\k/2+1+\is_plain)&1)(%[panel]), \register
      .endif
    .endm
    .macro ferrule_row r, k, end, way, paired, plain
      .if \r < %c[rows]
        vbroadcastss 32*\r+4*\k+4(%[left]), %%ymm15
        vbroadcastss 32*\r+4*\k(%[left]), %%ymm14
        vfmadd231ps %%ymm12, %%ymm14, \plain
        ferrule_reload \r, \k, \end, 0, 1, %%ymm12
        \way %%ymm14, %%ymm11, %%ymm14
        ferrule_reload \r, \k, \end, 1, 0, %%ymm11
        vfmadd231ps %%ymm13, %%ymm15, \plain
        ferrule_reload \r, \k, \end, 1, 1, %%ymm13
        \way %%ymm10, %%ymm15, %%ymm15
        ferrule_reload \r, \k, \end, 0, 0, %%ymm10
        vfmadd231ps %%ymm15, %%ymm14, \paired
      .endif
    .endm
    .macro ferrule_two_terms k, end, way, p0, q0, p1, q1, p2, q2, p3, q3, p4, q4
      ferrule_row 0, \k, \end, \way, \p0, \q0
      ferrule_row 1, \k, \end, \way, \p1, \q1
      ferrule_row 2, \k, \end, \way, \p2, \q2
      ferrule_row 3, \k, \end, \way, \p3, \q3
      ferrule_row 4, \k, \end, \way, \p4, \q4
    .endm
    .macro ferrule_period end
      ferrule_two_terms 0, \end, vaddps, %0, %1, %2, %3, %4, %5, %6, %7, %8, %9
      ferrule_two_terms 2, \end, vaddps, %1, %0, %3, %2, %5, %4, %7, %6, %9, %8
      ferrule_two_terms 4, \end, vsubps, %0, %1, %2, %3, %4, %5, %6, %7, %8, %9
      ferrule_two_terms 6, \end, vsubps, %1, %0, %3, %2, %5, %4, %7, %6, %9, %8
      prefetcht1 (%[coming])
      prefetcht1 (%[coming],%[pace])
      lea (%[coming],%[pace],2), %[coming]
    .endm
      vmovups (%[panel]), %%ymm10
      vmovups 64(%[panel]), %%ymm11
      vmovups 32(%[panel]), %%ymm12
      vmovups 96(%[panel]), %%ymm13
      cmp %[panel], %[last]
      je 2f
      .p2align 4
    1:
      ferrule_period 16
      add $512, %[panel]
      add $160, %[left]
      cmp %[panel], %[last]
      jne 1b
    2:
      ferrule_period 8
    .irp name, reload, row, two_terms, period
      .purgem ferrule_\name
    .endr
  )"
      : "+x"(s[0][0]), "+x"(s[0][1]), "+x"(s[1][0]), "+x"(s[1][1]), "+x"(s[2][0]), "+x"(s[2][1]),
        "+x"(s[3][0]), "+x"(s[3][1]), "+x"(s[4][0]),
        "+x"(s[4][1]), [left] "+&r"(left), [panel] "+&r"(panel), [coming] "+&r"(cursor.address)
      : [rows] "n"(sizeof tile.sums / sizeof tile.sums[0]), [last] "r"(last),
        [pace] "r"(kTermsPerPrefetch * cursor.pace)
      : "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
  tile.for_each([&](Vec& sum, int r, int v) { sum = s[r][v]; });
}

}  // namespace ferrule::cpu::FERRULE_ISA
