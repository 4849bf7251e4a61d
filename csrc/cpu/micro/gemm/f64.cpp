// The float64 microkernel. Its tiles are those of float32, with half as many columns to a vector.
#include "cpu/micro/simd/doubles.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// The Tiler counts each column as two.
struct Tiles {
  static constexpr int64_t kMaxPace = kLineBytes / 2;
  static constexpr int64_t height(int) { return kTileRows; }

  template <int kRows, int kVectors, bool>
  static void multiply(const PanelProduct& product, int64_t row, int64_t end_row,
                       PrefetchCursor& cursor) {
    for (; row < end_row; row += kRows) multiply_tile<kRows, kVectors>(product, row, cursor);
  }

  template <int kRows, int kVectors>
  [[gnu::flatten, gnu::noinline]] static void multiply_tile(const PanelProduct& product,
                                                            int64_t row, PrefetchCursor& shared) {
    const RowTable& table = product.table;
    const int64_t stride = kVectors == kTileVectors ? kPanelWidth / 2 : product.panel_stride;
    PrefetchCursor cursor = shared;
    Doubles sums[kRows * kVectors] = {};
    const auto* panel = static_cast<const double*>(product.panel);
    for (int64_t segment = 0; segment < table.segments; ++segment) {
      const void* const* const rows = table.pointers + segment * table.stride + row;
      const double* left[kRows];
      unrolled<kRows>([&](int r) { left[r] = static_cast<const double*>(rows[r]); });
      const auto step = [&](int64_t k) {
        unrolled<kRows * kVectors>([&](int i) {
          accumulate(sums[i], splat_double(left[i / kVectors][k]),
                     read<Doubles>(panel + i % kVectors * kDoubleLanes));
        });
        panel += stride;
      };
      int64_t k = table.offset;
      const int64_t end = k + product.depth;
      for (; k + 2 <= end; k += 2) cursor.advance(2), step(k), step(k + 1);
      if (k < end) step(k);
    }
    shared = cursor;
    Doubles totals[kRows * kVectors];  // a copy, so that the sums need no address
    unrolled<kRows * kVectors>([&](int i) { totals[i] = sums[i]; });
    for (int r = 0; r < kRows; ++r) finish(product, row + r, totals + r * kVectors);
  }

  [[gnu::noinline]] static void finish(const PanelProduct& product, int64_t row,
                                       const Doubles* sums) {
    double* const result =
        static_cast<double*>(product.output.data) + row * product.output.row_stride;
    for_each_vector<kDoubleLanes>(product.output.columns / 2, [&](int64_t at, int64_t lanes) {
      const Doubles sum = sums[at / kDoubleLanes];
      store_first(result + at, product.resumes ? sum + load_first(result + at, lanes) : sum, lanes);
    });
  }
};

// It leaves all of the epilogue to the program.
void multiply(const PanelProduct& given) {
  PanelProduct product = given;
  product.output.columns *= 2;
  Tiler<Tiles, kTileVectors>::cover(product, product.table.rows,
                                    product.table.segments * product.depth);
}

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kFloat64,
    .right = DType::kFloat64,
    .sums = DType::kFloat64,
    .tile_rows = kTileRows,
    .panel_width = kPanelWidth / 2,
    .multiply = multiply,
};

}  // namespace ferrule::cpu::FERRULE_ISA
