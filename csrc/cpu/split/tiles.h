// The AMX instructions. The compilers' own intrinsics do not say which memory they touch.
#pragma once

#include "cpu/split/routines.h"
#include "cpu/vector/amx.h"

namespace ferrule::cpu::splitting {

constexpr int64_t kTileRowBytes = 64, kTileWords = kTileSide * kTileSide;

template <int kTile>
inline void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
inline void load_tile(const uint32_t* source) {
  asm volatile("tileloadd (%1,%2,1), %%tmm%c0"
               :
               : "i"(kTile), "r"(source), "r"(kTileRowBytes),
                 "m"(*reinterpret_cast<const uint32_t (*)[kTileWords]>(source)));
}

template <int kTile>
inline void store_tile(float (&target)[kTileWords]) {
  asm volatile("tilestored %%tmm%c1, (%2,%3,1)"
               : "=m"(target)
               : "i"(kTile), "r"(target), "r"(kTileRowBytes));
}

template <int kSums, int kLeft, int kRight>
inline void add_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

}  // namespace ferrule::cpu::splitting
