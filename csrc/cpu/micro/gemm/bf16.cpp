// Bfloat16 products in vector registers, by AVX-512's VDPBF16PS or Arm's BFDOT. Each adds two terms
// to a lane, so the loops are those of float32, over half as many words.
#include "cpu/micro/gemm/in_place.h"
#include "cpu/micro/loops/attention.h"
#include "cpu/micro/simd/bfloat16.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

[[gnu::flatten]] void pair_columns(const float* source, int64_t source_stride, int64_t rows,
                                   int64_t columns, float* words, int64_t word_stride) {
  for (; rows > 0; --rows, source += source_stride, words += word_stride)
    round_row(source, columns, halves(words));
}

[[gnu::flatten]] void pair_rows(const float* source, int64_t source_stride, int64_t rows,
                                int64_t columns, float* words, int64_t word_stride) {
  for (; rows > 0; rows -= 2, source += 2 * source_stride, words += word_stride) {
    for_each_vector(columns, [&](int64_t i, int64_t lanes) {
      const Vec odd = rows > 1 ? load_first(source + source_stride + i, lanes) : Vec{};
      store_first(words + i, BFloat16Terms::words(load_first(source + i, lanes), odd), lanes);
    });
  }
}

constexpr PairedAttention kAttention = {attend<BFloat16Terms>, pair_columns, pair_rows};

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kBFloat16,
    .right = DType::kBFloat16,
    .sums = DType::kFloat32,
    .tile_rows = kTileRows,
    .panel_width = kPanelWidth,
    .interleave = BFloat16Terms::kPerWord,
    .depth_unit = BFloat16Terms::kPerWord,
    .multiply = multiply_in_place<BFloat16Terms>,
    .pack_left = round_rows,
    .left_bytes = sizeof(uint16_t),
    .attention = &kAttention,
};

}  // namespace ferrule::cpu::FERRULE_ISA
