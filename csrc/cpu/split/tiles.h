// The AMX instructions. The compilers' own intrinsics do not say which memory they touch.
#pragma once

#include "cpu/split/routines.h"

namespace ferrule::cpu::splitting {

constexpr int64_t kTileRowBytes = 64, kTileWords = kTileSide * kTileSide;

inline void take_tiles() {
  struct alignas(64) Configuration {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Configuration kWholeTiles;
  asm volatile("ldtilecfg %0" : : "m"(kWholeTiles));
}

inline void release_tiles() { asm volatile("tilerelease"); }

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
