// AMX's eight registers, each as 16 rows of 64 bytes. The compilers' own intrinsics do not say
// which memory they touch. A build for tests does the same in software, so any CPU can check the
// kernels.
#pragma once

#include "cpu/micro/simd/integers.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int64_t kTileSide = 16, kTileWords = kTileSide * kTileSide;

#if FERRULE_EMULATE

inline thread_local Bits tmm[8][kTileSide];

inline void configure_tiles() {}
inline void release_tiles() {}

template <int kTile>
void zero_tile() {
  for (Bits& row : tmm[kTile]) row = Bits{};
}

template <int kTile>
void load_tile(const void* source, int64_t stride = kLineBytes) {
  for (int r = 0; r < kTileSide; ++r)
    tmm[kTile][r] = read<Bits>(static_cast<const char*>(source) + r * stride);
}

template <int kTile>
void store_tile(void* target, int64_t stride = kLineBytes) {
  for (int r = 0; r < kTileSide; ++r) write(static_cast<char*>(target) + r * stride, tmm[kTile][r]);
}

template <int kSums, int kLeft, int kRight>
void add_tile_product(auto add_word) {
  for (int r = 0; r < kTileSide; ++r) {
    for (int k = 0; k < kTileSide; ++k)
      tmm[kSums][r] = add_word(tmm[kSums][r], Bits{} + tmm[kLeft][r][k], tmm[kRight][k]);
  }
}

// The hardware takes subnormal numbers for 0, coming and going.
template <int kSums, int kLeft, int kRight>
void add_bf16_product() {
  add_tile_product<kSums, kLeft, kRight>([](Bits sums, Bits left, Bits right) {
    const auto flush = [](Vec x) { return absolute(x) < 0x1p-126f ? Vec{} : x; };
    const auto term = [&](Bits a, Bits b) { return flush(from_bits(a)) * flush(from_bits(b)); };
    const Vec even = flush(from_bits(sums) + term(left << 16, right << 16));
    return to_bits(flush(even + term(left >> 16 << 16, right >> 16 << 16)));
  });
}

template <int kSums, int kLeft, int kRight>
void add_byte_product() {
  add_tile_product<kSums, kLeft, kRight>([](Bits sums, Bits left, Bits right) {
    for (int shift = 0; shift < 32; shift += 8)
      sums += (left << shift >> 24) * as<Bits>(as<Ints>(right << shift) >> 24);
    return sums;
  });
}

#else

// Other libraries shape the registers in their own ways, so this is done anew for each step.
inline void configure_tiles() {
  alignas(64) static constexpr struct {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } kShapes;
  asm volatile("ldtilecfg %0" : : "m"(kShapes));
}

// The system then has 8 KiB less to save for the thread, and its core may sleep deeply.
inline void release_tiles() { asm volatile("tilerelease"); }

template <int kTile>
inline void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
inline void load_tile(const void* source, int64_t stride = kLineBytes) {
  asm volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "i"(kTile), "r"(source), "r"(stride) : "memory");
}

template <int kTile>
inline void store_tile(void* target, int64_t stride = kLineBytes) {
  asm volatile("tilestored %%tmm%c0, (%1,%2,1)"
               :
               : "i"(kTile), "r"(target), "r"(stride)
               : "memory");
}

template <int kSums, int kLeft, int kRight>
inline void add_bf16_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

// Of unsigned bytes on the left and signed ones on the right.
template <int kSums, int kLeft, int kRight>
inline void add_byte_product() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
}

#endif

// Finishes the floats in tiles 0 to 3, which are the quarters of a square of sums, row by row.
template <int kVectors, bool kRounds = false>
void finish_square(const PanelProduct& product, int64_t row, int64_t column) {
  alignas(kLineBytes) float sums[2][2 * kTileWords];  // by column, and then by row
  store_tile<0>(sums[0]), store_tile<2>(sums[0] + kTileWords);
  store_tile<1>(sums[1]), store_tile<3>(sums[1] + kTileWords);
  Tile<1, kVectors, false, true, kRounds> tile;
  tile.column = column;
  tile.last_lanes = lesser(product.output.columns - column - (kVectors - 1) * kLanes, kLanes);
  for (tile.row = row; tile.row < lesser(row + 2 * kTileSide, product.packed.rows); ++tile.row) {
    tile.for_each([&](Vec& sum, int, int v) { sum = load(sums[v] + (tile.row - row) * kLanes); });
    tile.finish(product.output, product.resumes);
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
