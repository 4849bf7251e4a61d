// Unsigned bytes times signed ones, on AMX. Four tiles hold 32 x 32 sums, two the left rows and two
// the panel, so that each load serves two multiplications.
#include "cpu/micro/microkernel.h"
#include "cpu/micro/simd/amx.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

constexpr int64_t kQuad = 4, kTileDepth = kTileSide * kQuad, kSquareSide = 2 * kTileSide;

template <bool kBothHalves>
void multiply_square(const PanelProduct& product, int64_t row, uintptr_t& ahead, int64_t lines) {
  const int64_t stride = product.packed.stride, sums_stride = product.output.row_stride;
  const uint8_t *upper = product.packed.data + row * stride, *lower = upper + kTileSide * stride;
  const auto* panel = static_cast<const int8_t*>(product.panel);
  const auto* const bias = static_cast<const uint32_t*>(product.output.bias);
  load_tile<0>(bias, 0), load_tile<1>(bias + kTileSide, 0);
  if constexpr (kBothHalves) load_tile<2>(bias, 0), load_tile<3>(bias + kTileSide, 0);
  for (int64_t k = product.depth; k > 0; k -= kTileDepth) {
    load_tile<4>(upper, stride), load_tile<6>(panel, kQuad * kSquareSide);
    add_byte_product<0, 4, 6>();
    load_tile<7>(panel + kLineBytes, kQuad * kSquareSide);
    add_byte_product<1, 4, 7>();
    if constexpr (kBothHalves) {
      load_tile<5>(lower, stride);
      add_byte_product<2, 5, 6>(), add_byte_product<3, 5, 7>();
    }
    upper += kTileDepth, lower += kTileDepth, panel += kTileDepth * kSquareSide;
    for (int64_t i = 0; i < lines; ++i, ahead += kLineBytes)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
  }
  uint32_t* sums = static_cast<uint32_t*>(product.output.data) + row * sums_stride;
  const int64_t bytes = sums_stride * sizeof *sums;
  store_tile<0>(sums, bytes), store_tile<1>(sums + kTileSide, bytes);
  if constexpr (kBothHalves) {
    sums += kTileSide * sums_stride;
    store_tile<2>(sums, bytes), store_tile<3>(sums + kTileSide, bytes);
  }
}

// It needs a bias, and writes whole tiles.
void multiply(const PanelProduct& product) {
  const int64_t rows = product.packed.rows;
  const int64_t steps = parts(rows, kSquareSide) * product.depth / kTileDepth;
  const int64_t lines = steps == 0 ? 0 : parts(product.prefetch.bytes / kLineBytes, steps);
  auto ahead = reinterpret_cast<uintptr_t>(product.prefetch.start);
  for (int64_t row = 0; row < rows; row += kSquareSide) {
    rows - row > kTileSide ? multiply_square<true>(product, row, ahead, lines)
                           : multiply_square<false>(product, row, ahead, lines);
  }
}

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kUInt8,
    .right = DType::kInt8,
    .sums = DType::kInt32,
    .tile_rows = kTileSide,
    .panel_width = kSquareSide,
    .interleave = kQuad,
    .depth_unit = kTileDepth,
    .multiply = multiply,
    .left_bytes = 1,
    .enter = configure_tiles,
    .leave = release_tiles,
};

}  // namespace ferrule::cpu::FERRULE_ISA
