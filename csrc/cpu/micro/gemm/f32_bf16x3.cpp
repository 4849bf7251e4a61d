// Float32 products on AMX, whose tiles multiply only bfloat16 but do so sixteen times as fast.
//
// A float is exactly the sum of three bfloat16 pieces. Of the nine products of two floats' pieces,
// three are together 2^-23 of the term at most, and 0 if the term is exact in float32. They are
// left out. The other six are exact and are summed in float32. Tiles take subnormal numbers for 0,
// so a row is admitted only if all its terms are far from those, and from overflow.
//
// Four tiles hold a square of 32 x 32 sums, and the other four a piece of each operand. While they
// multiply one panel, the vector units split the next.
#include "cpu/micro/simd/amx.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// A word holds one bfloat16 from each half of a chunk of the depth. Packed rows are
// [16 rows][chunk][piece][tile], and a packed panel is [16 columns][chunk][piece][tile].
constexpr int64_t kPieces = 3, kSquareSide = 2 * kTileSide, kChunkWords = kPieces * kTileWords;
constexpr int kTop = 4, kBottom = 5, kLeft = 6, kRight = 7;  // the tiles after the sums

// Writes one row of each piece's tile. The first piece is rounded, so that the others have no bias.
[[gnu::always_inline]] inline void split(Vec even, Vec odd, uint32_t* row) {
  constexpr uint32_t kUpper = 0xffff'0000, kHalf = 0x8000;
  unrolled<kPieces>([&](int piece) {
    const Bits low = (to_bits(even) + (piece == 0 ? kHalf : 0)) & kUpper;
    const Bits high = (to_bits(odd) + (piece == 0 ? kHalf : 0)) & kUpper;
    write(row + piece * kTileWords, (low >> 16) | high);
    even -= from_bits(low), odd -= from_bits(high);
  });
}

// Below 2^-126, what is lost of an element or of a term is under 2^-26 of it. A NaN fails.
bool is_ordinary(const float* row, int64_t depth, const WeightSummary& weights) {
  Vec least = splat(kInfinity), total = {};
  for_each_vector(depth, [&](int64_t k, int64_t lanes) {
    const Vec size = absolute(load_first(row + k, lanes));
    least = size > 0 ? at_most(least, size) : least, total += size;
  });
  const float low = fold_lanes(least, at_most), high = sum_lanes(total);
  return low >= 0x1p-100f && weights.least >= 0x1p-100f && low * weights.least >= 0x1p-100f &&
         high <= 0x1p90f;
}

// The rest of a last tile keeps what it held, and its sums are never read.
void pack_left(const LeftPacking& left) {
  for (int64_t r = 0, count = 0; r < left.count; ++r) {
    const float* const row = floats(left.rows[r]);
    left.admitted[r] = is_ordinary(row, left.depth, *left.weights);
    if (!left.admitted[r]) continue;
    const auto part = [&](int64_t k) {
      return k < left.depth ? load_first(row + k, lesser(left.depth - k, kLanes)) : Vec{};
    };
    const int64_t within = count++ % kTileSide, first = count - 1 - within;
    auto* words = reinterpret_cast<uint32_t*>(left.packed + first * left.stride) + within * kLanes;
    for (int64_t k = 0; k < left.depth; k += kSquareSide, words += kChunkWords)
      split(part(k), part(k + kTileSide), words);
  }
}

// Splits a panel a little at a time, and is done after `turns` calls of `take_turn`.
class PanelSplitter {
 public:
  PanelSplitter(const PanelPacking& panel, int64_t turns)
      : panel_(panel), chunks_(parts(panel.depth, kSquareSide)), turns_(turns) {}

  [[gnu::always_inline]] void take_turn() {
    for (owed_ += chunks_ * kTileSide; owed_ >= turns_; owed_ -= turns_) split_rows();
  }

 private:
  [[gnu::always_inline]] void split_rows() {
    const int64_t chunk = done_ / kTileSide, within = done_ % kTileSide;
    ++done_;
    auto* words = static_cast<uint32_t*>(panel_.packed) + chunk * kChunkWords + within * kLanes;
    for (int64_t column = 0; column < panel_.columns; column += kLanes) {
      const auto part = [&](int64_t k) {
        if (k >= panel_.depth) return Vec{};
        const float* const source = floats(panel_.panel) + k * panel_.stride + column;
        __builtin_prefetch(source + kSquareSide * panel_.stride, 0, 2);
        return load(source);
      };
      const int64_t k = chunk * kSquareSide + within;
      split(part(k), part(k + kTileSide), words);
      words += chunks_ * kChunkWords;
    }
  }

  const PanelPacking panel_;
  const int64_t chunks_, turns_;
  int64_t owed_ = 0;
  uint64_t done_ = 0;
};

// Tiles are not renamed, so each order is done soonest with the one that is loaded next.
void multiply_by_rows() {
  add_bf16_product<0, kTop, kLeft>(), add_bf16_product<1, kTop, kRight>();
  add_bf16_product<2, kBottom, kLeft>(), add_bf16_product<3, kBottom, kRight>();
}

void multiply_by_columns() {
  add_bf16_product<0, kTop, kLeft>(), add_bf16_product<2, kBottom, kLeft>();
  add_bf16_product<1, kTop, kRight>(), add_bf16_product<3, kBottom, kRight>();
}

// A chunk's six products come in an order in which one operand changes at a time. There is no
// smaller square for the edges: with fewer sums, each load would wait for a product.
template <int kVectors>
void multiply_square(const PanelProduct& product, int64_t row, int64_t column,
                     PanelSplitter& next) {
  const int64_t chunks = parts(product.depth, kSquareSide);
  const int64_t below = kTileSide * product.packed.stride / sizeof(uint32_t),
                beside = (kVectors - 1) * chunks * kChunkWords;
  const auto* rows =
      reinterpret_cast<const uint32_t*>(product.packed.data) + row / kTileSide * below;
  const auto* columns =
      static_cast<const uint32_t*>(product.panel) + column / kTileSide * chunks * kChunkWords;
  const auto take_rows = [&](int piece) {
    load_tile<kTop>(rows + piece * kTileWords),
        load_tile<kBottom>(rows + piece * kTileWords + below);
  };
  const auto take_columns = [&](int piece) {
    load_tile<kLeft>(columns + piece * kTileWords);
    load_tile<kRight>(columns + piece * kTileWords + beside);
  };
  Tile<1, kVectors, false, true> tile;
  tile.row = row, tile.column = column;
  const int64_t end = lesser(row + kSquareSide, product.packed.rows),
                pace = parts(end - row, chunks);

  zero_tile<0>(), zero_tile<1>(), zero_tile<2>(), zero_tile<3>();
  for (int64_t chunk = 0; chunk < chunks; ++chunk, rows += kChunkWords, columns += kChunkWords) {
    take_rows(0), take_columns(2), multiply_by_columns();
    take_columns(1), multiply_by_rows(), next.take_turn();
    take_rows(1), multiply_by_columns();
    take_columns(0), multiply_by_rows(), next.take_turn();
    take_rows(2), multiply_by_rows();
    take_rows(0), multiply_by_rows(), next.take_turn();
    for (int64_t i = 0; i < pace && tile.row < end; ++i, ++tile.row) tile.prefetch(product.output);
  }
  finish_square<kVectors>(product, row, column);
}

[[gnu::flatten]] void multiply(const PanelProduct& given) {
  constexpr int64_t kTurnsPerChunk = 3;
  const PanelProduct product = given;  // which no store can change
  const int64_t rows = product.packed.rows, columns = product.output.columns;
  PanelSplitter next(product.next, parts(rows, kSquareSide) * parts(columns, kSquareSide) *
                                       parts(product.depth, kSquareSide) * kTurnsPerChunk);
  for (int64_t column = 0; column < columns; column += kSquareSide) {
    for (int64_t row = 0; row < rows; row += kSquareSide) {
      columns - column > kLanes ? multiply_square<2>(product, row, column, next)
                                : multiply_square<1>(product, row, column, next);
    }
  }
}

// The tiles are twice as fast as the vectors while the core's other thread is idle, but slower when
// it is busy, so these costs ask for a clear gain.
constexpr Microkernel::Guard kGuard = {.max_condition = 0,
                                       .product_cost = 0.77,
                                       .left_cost = 25,
                                       .right_cost = 4,
                                       .sum_cost = 70,
                                       .pass_cost = 300'000,
                                       .row_unit = kSquareSide};

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kFloat32,
    .right = DType::kFloat32,
    .sums = DType::kFloat32,
    .tile_rows = kSquareSide,
    .panel_width = kPanelWidth,
    .depth_unit = kSquareSide,
    .multiply = multiply,
    .pack_left = pack_left,
    .left_bytes = kPieces * sizeof(uint16_t),
    .pack_right = [](const PanelPacking& panel) { PanelSplitter(panel, 1).take_turn(); },
    .right_bytes = kPieces * sizeof(uint16_t),
    .packs_ahead = true,
    .guard = &kGuard,
    .enter = configure_tiles,
    .leave = release_tiles,
};

}  // namespace ferrule::cpu::FERRULE_ISA
