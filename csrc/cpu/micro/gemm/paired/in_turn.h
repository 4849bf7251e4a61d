// How terms are paired where there are only 16 vector registers.
//
// Were all of a tile's vectors to pair at once, it would be so small that its loads took all the
// time. So a row's two vectors take turns: one takes two plain terms while the other takes their
// pair, whose sums can then overwrite the row's two numbers. That saves a quarter of the
// multiply-adds, and leaves ten registers for the tile. None is spare, which compilers do not
// manage without spills, hence the assembly.
#pragma once

#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kMaxRows = 5, kMaxVectors = 2;
constexpr int kPeriod = kLanes, kPhases = 2, kTermsPerPrefetch = kPeriod;
constexpr int kInterleavedRows = kMaxRows;  // one stream from the L2 cache is quicker than five
constexpr double kProductCost = 0.84, kLeftCost = 22, kRightCost = 2, kSumCost = 7;

[[gnu::always_inline]] inline void add_period(auto& tile, const float* const* left, int64_t first,
                                              const float* panel, PrefetchCursor& cursor) {
  cursor.advance(kPeriod);
  Vec s[kMaxRows][kMaxVectors] = {};
  tile.for_each([&](Vec& sum, int r, int v) { s[r][v] = sum; });
  // Registers 10 and 11 have b0 and b1 of the vector that pairs, and 12 and 13 those of the other.
  asm(R"(
    .macro ferrule_row r, k, way, paired, plain
      .if \r < %c[rows]
        vbroadcastss 32*\r+4*\k(%[left]), %%ymm14
        vbroadcastss 32*\r+4*\k+4(%[left]), %%ymm15
        vfmadd231ps %%ymm12, %%ymm14, \plain
        vfmadd231ps %%ymm13, %%ymm15, \plain
        \way %%ymm14, %%ymm11, %%ymm14
        \way %%ymm10, %%ymm15, %%ymm15
        vfmadd231ps %%ymm15, %%ymm14, \paired
      .endif
    .endm
    .macro ferrule_two_terms k, way, v, p0, q0, p1, q1, p2, q2, p3, q3, p4, q4
      vmovups 64*\k+32-32*\v(%[panel]), %%ymm12
      vmovups 64*\k+96-32*\v(%[panel]), %%ymm13
      vmovups 64*\k+32*\v(%[panel]), %%ymm10
      vmovups 64*\k+64+32*\v(%[panel]), %%ymm11
      ferrule_row 0, \k, \way, \p0, \q0
      ferrule_row 1, \k, \way, \p1, \q1
      ferrule_row 2, \k, \way, \p2, \q2
      ferrule_row 3, \k, \way, \p3, \q3
      ferrule_row 4, \k, \way, \p4, \q4
    .endm
    ferrule_two_terms 0, vaddps, 0, %0, %1, %2, %3, %4, %5, %6, %7, %8, %9
    ferrule_two_terms 2, vaddps, 1, %1, %0, %3, %2, %5, %4, %7, %6, %9, %8
    ferrule_two_terms 4, vsubps, 0, %0, %1, %2, %3, %4, %5, %6, %7, %8, %9
    ferrule_two_terms 6, vsubps, 1, %1, %0, %3, %2, %5, %4, %7, %6, %9, %8
    .purgem ferrule_row
    .purgem ferrule_two_terms
  )"
      : "+x"(s[0][0]), "+x"(s[0][1]), "+x"(s[1][0]), "+x"(s[1][1]), "+x"(s[2][0]), "+x"(s[2][1]),
        "+x"(s[3][0]), "+x"(s[3][1]), "+x"(s[4][0]), "+x"(s[4][1])
      : [rows] "n"(sizeof tile.sums / sizeof tile.sums[0]),
        [left] "r"(left[0] + first * kInterleavedRows), [panel] "r"(panel)
      : "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "memory");
  tile.for_each([&](Vec& sum, int r, int v) { sum = s[r][v]; });
}

}  // namespace ferrule::cpu::FERRULE_ISA
