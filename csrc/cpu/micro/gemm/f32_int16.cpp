// Float32 products in 16-bit integers, which stand in for bfloat16 on a CPU that lacks it.
// int16/format.h says how, and how accurately.
#include "cpu/micro/gemm/int16/panels.h"
#include "cpu/micro/gemm/int16/rows.h"
#include "cpu/micro/simd/quantized.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// In this order, the instructions keep all the pipes busy. In the compiler's they are 5% slower.
[[gnu::always_inline, maybe_unused]] inline void add_paired(Vec& sum, Vec a0, Vec a1, Vec b0,
                                                            Vec b1) {
  Vec held = sum, first, second;
  asm volatile("vpaddw %3, %6, %1; vpaddw %4, %5, %2; vpmaddwd %1, %2, %1; vpaddd %1, %0, %0"
               : "+x"(held), "=&x"(first), "=&x"(second)
               : "x"(a0), "x"(a1), "x"(b0), "x"(b1));
  sum = held;
}

// The terms of a row's outliers, less those that the panel has set aside too. They are the only
// ones that read the plain weights.
[[gnu::noinline]] void sum_outliers(const RowHeader& row, const PanelProduct& product,
                                    const float* aside, Vec* sums) {
  const Outliers& of_panel = static_cast<const RoundedPanel*>(product.kept)->outliers;
  Vec totals[kTileVectors] = {};
  for (int i = 0, j = 0; i < row.outliers.count; ++i) {
    const int64_t k = row.outliers.places[i];
    while (j < of_panel.count && of_panel.places[j] < k) ++j;
    const bool is_shared = j < of_panel.count && of_panel.places[j] == k;
    unrolled<kTileVectors>([&](int v) {
      Vec weights = load_stored(product.panel, product.panel_type, k * kPanelWidth + v * kLanes);
      if (is_shared) weights -= load(aside + j * kPanelWidth + v * kLanes);
      accumulate(totals[v], splat(row.source[k]), weights);
    });
  }
  unrolled<kTileVectors>([&](int v) { sums[v] = totals[v]; });
}

struct Tiles {
  static constexpr int64_t kMaxPace = kLineBytes;
  static constexpr int64_t height(int vectors) { return kPairs ? kMaxRows : tile_height(vectors); }

  // Two words of each row.
  template <int kVectors>
  [[gnu::always_inline]] static void step(auto& tile, const float* left, int64_t stride,
                                          const float* panel) {
    if constexpr (kPairs) {
      Vec b0[kVectors], b1[kVectors];
      for (int v = 0; v < kVectors; ++v)
        b0[v] = load(panel + v * kLanes), b1[v] = load(panel + kPanelWidth + v * kLanes);
      tile.for_each([&](Vec& sum, int r, int v) {
        const Vec a0 = splat(read<float>(left + r * stride)),
                  a1 = splat(read<float>(left + r * stride + 1));
        add_paired(sum, a0, a1, b0[v], b1[v]);
      });
    } else {
      unrolled<2>([&](int k) {
        tile.template add_products<Int16Terms>(
            [&](int r) { return read<float>(left + r * stride + k); }, panel + k * kPanelWidth);
      });
    }
  }

  template <int kRows, int kVectors, bool kWhole>
  [[gnu::flatten]] static void multiply(const PanelProduct& product, int64_t row, int64_t end_row,
                                        PrefetchCursor& shared_cursor) {
    const auto& rounded = *static_cast<const RoundedPanel*>(product.kept);
    const int64_t words = words_in(product.depth), stride = product.packed.stride / sizeof(float);
    const int64_t row_bytes = kPanelWidth * (product.panel_type == DType::kFloat32 ? 4 : 2);
    PrefetchCursor cursor = shared_cursor;
    for (; row < end_row; row += kRows) {
      Tile<kRows, kVectors, kWhole, true> tile;
      tile.row = row, tile.column = 0;
      tile.last_lanes = product.output.columns - (kVectors - 1) * kLanes;
      tile.prefetch(product.output);
      const float* const left = floats(product.packed.data + kLineBytes) + row * stride;
      const auto header = [&](int r) {
        return reinterpret_cast<const RowHeader*>(left + r * stride) - 1;
      };
      tile.for_each([&](Vec& sum, int r, int v) {
        sum = kPairs ? from_bits(-rounded.surplus[v] - header(r)->surplus) : Vec{};
      });
      bool has_outliers = false;  // whose plain weights are cold
      for (int r = 0; r < kRows; ++r) {
        const Outliers& outliers = header(r)->outliers;
        for (int i = 0; i < outliers.count; ++i, has_outliers = true) {
          for (int64_t at = 0; at < row_bytes; at += kLineBytes)
            __builtin_prefetch(static_cast<const char*>(product.panel) +
                               outliers.places[i] * row_bytes + at);
        }
      }
      const float* panel = floats(&rounded + 1);
#pragma GCC unroll 1
      for (int64_t k = 0; k < words; k += 2, panel += 2 * kPanelWidth)
        cursor.advance(1), step<kVectors>(tile, left + k, stride, panel);
      tile.for_each([&](Vec& sum, int r, int v) {
        sum = unfused(Int16Terms::value(sum) * header(r)->scale * rounded.scales[v]);
      });
      for (int i = 0; i < rounded.outliers.count; ++i) {
        tile.add_products([&](int r) { return header(r)->source[rounded.outliers.places[i]]; },
                          panel + i * kPanelWidth);
      }
      if (has_outliers) {
        Vec others[kRows][kTileVectors];
        for (int r = 0; r < kRows; ++r) sum_outliers(*header(r), product, panel, others[r]);
        tile.for_each([&](Vec& sum, int r, int v) { sum += others[r][v]; });
      }
      tile.finish(product.output, product.resumes);
    }
    shared_cursor = cursor;
  }
};

void multiply(const PanelProduct& product) {
  Tiler<Tiles, kTileVectors>::cover(product, product.packed.rows, words_in(product.depth) / 2);
}

constexpr Microkernel::Guard kGuard = {.max_condition = 0,
                                       .longest_pass = kPassDepth,
                                       .product_cost = kPairs ? 0.58 : 0.55,
                                       .left_cost = 14,
                                       .right_cost = 0,
                                       .sum_cost = 6,
                                       .pass_cost = 0,
                                       .row_unit = 1};

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kFloat32,
    .right = DType::kFloat32,
    .sums = DType::kFloat32,
    .tile_rows = kMaxRows,
    .panel_width = kPanelWidth,
    .depth_unit = 2 * kLanes,
    .multiply = multiply,
    .pack_left = pack_left,
    .left_bytes = sizeof(int16_t),
    .kept_bytes = rounded_bytes,
    .round_right = round_right,
    .guard = &kGuard,
};

}  // namespace ferrule::cpu::FERRULE_ISA
