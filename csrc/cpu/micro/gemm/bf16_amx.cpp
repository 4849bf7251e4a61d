// Bfloat16 products on AMX. Four tiles hold 32 x 32 sums, two the left rows and two the panel, so
// that each load serves two multiplications. A tile's rows must be evenly spaced, so it reads only
// packed ones. The sums pass through the L1 cache to the vector units, which finish them.
#include "cpu/micro/simd/amx.h"
#include "cpu/micro/simd/bfloat16.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

constexpr int64_t kSquareSide = 2 * kTileSide, kTileDepth = kTileSide * BFloat16Terms::kPerWord;

template <int kHalves, int kVectors>
void multiply_square(const PanelProduct& product, int64_t row, int64_t column, uintptr_t& ahead,
                     int64_t lines) {
  const int64_t stride = product.packed.stride, panel_bytes = product.panel_stride * sizeof(float);
  const uint8_t* left = product.packed.data + row * stride;
  const float* panel = floats(product.panel) + column;
  zero_tile<0>(), zero_tile<1>(), zero_tile<2>(), zero_tile<3>();
  for (int64_t k = product.depth; k > 0; k -= kTileDepth) {
    load_tile<4>(left, stride), load_tile<6>(panel, panel_bytes), add_bf16_product<0, 4, 6>();
    if constexpr (kVectors > 1)
      load_tile<7>(panel + kTileSide, panel_bytes), add_bf16_product<1, 4, 7>();
    if constexpr (kHalves > 1) {
      load_tile<5>(left + kTileSide * stride, stride), add_bf16_product<2, 5, 6>();
      if constexpr (kVectors > 1) add_bf16_product<3, 5, 7>();
    }
    left += kLineBytes, panel += kTileSide * product.panel_stride;
    for (int64_t i = 0; i < lines; ++i, ahead += kLineBytes)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
  }
  finish_square<kVectors, true>(product, row, column);
}

[[gnu::flatten]] void multiply(const PanelProduct& given) {
  const PanelProduct product = given;  // which no store can change
  const int64_t rows = product.packed.rows, columns = product.output.columns;
  const int64_t steps =
      parts(rows, kSquareSide) * parts(columns, kSquareSide) * product.depth / kTileDepth;
  const int64_t lines = steps == 0 ? 0 : parts(product.prefetch.bytes / kLineBytes, steps);
  auto ahead = reinterpret_cast<uintptr_t>(product.prefetch.start);
  for (int64_t row = 0; row < rows; row += kSquareSide) {
    for (int64_t column = 0; column < columns; column += kSquareSide) {
      const bool is_wide = columns - column > kTileSide;
      const auto square = rows - row > kTileSide
                              ? (is_wide ? multiply_square<2, 2> : multiply_square<2, 1>)
                              : (is_wide ? multiply_square<1, 2> : multiply_square<1, 1>);
      square(product, row, column, ahead, lines);
    }
  }
}

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kBFloat16,
    .right = DType::kBFloat16,
    .sums = DType::kFloat32,
    .tile_rows = kTileSide,
    .panel_width = kPanelWidth,
    .interleave = BFloat16Terms::kPerWord,
    .depth_unit = kTileDepth,
    .multiply = multiply,
    .pack_left = round_rows,
    .left_bytes = sizeof(uint16_t),
    .enter = configure_tiles,
    .leave = release_tiles,
};

}  // namespace ferrule::cpu::FERRULE_ISA
