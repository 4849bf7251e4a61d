// The product of split operands. Four tiles hold a square of 32 x 32 sums, and the other four a
// piece of each operand. A chunk's six products come in an order in which one operand changes at a
// time. There is no smaller square for the edges: with fewer sums, each load would wait for a
// product.
#include "cpu/split/routines.h"

#include "cpu/split/splitting.h"
#include "cpu/vector/tile.h"

namespace ferrule::cpu::splitting {
namespace {

constexpr int kTop = 4, kBottom = 5, kLeft = 6, kRight = 7;  // the tiles after the sums
constexpr int64_t kTurnsPerChunk = 3;

// Tiles are not renamed, so each order is done soonest with the one that is loaded next.
void multiply_by_rows() {
  add_product<0, kTop, kLeft>(), add_product<1, kTop, kRight>();
  add_product<2, kBottom, kLeft>(), add_product<3, kBottom, kRight>();
}

void multiply_by_columns() {
  add_product<0, kTop, kLeft>(), add_product<2, kBottom, kLeft>();
  add_product<1, kTop, kRight>(), add_product<3, kBottom, kRight>();
}

// Some rows of the result's next square. Below a strip's last comes the next strip's first.
void fetch_after(const StripProduct& product, int64_t square, int64_t begin, int64_t end) {
  const bool is_last = square + kSquareSide >= product.rows;
  const int64_t row = is_last ? 0 : square + kSquareSide;
  Tile<1, 2, true> tile;
  tile.column = is_last ? kSquareSide : 0;
  for (tile.row = row + begin; tile.row < lesser(row + end, product.rows); ++tile.row)
    tile.fetch(product.output);
}

void multiply_square(const StripProduct& product, int64_t row, StripSplitter& next) {
  zero_tile<0>(), zero_tile<1>(), zero_tile<2>(), zero_tile<3>();
  const int64_t below = product.chunks * kChunkWords;
  const uint32_t *rows = product.left + row / kTileSide * below, *columns = product.right;
  const auto take_rows = [&](int piece) {
    load_tile<kTop>(rows + piece * kTileWords);
    load_tile<kBottom>(rows + piece * kTileWords + below);
  };
  const auto take_columns = [&](int piece) {
    load_tile<kLeft>(columns + 2 * piece * kTileWords);
    load_tile<kRight>(columns + (2 * piece + 1) * kTileWords);
  };
  const int64_t pace = (kSquareSide + product.chunks - 1) / product.chunks;
  for (int64_t chunk = 0; chunk < product.chunks;
       ++chunk, rows += kChunkWords, columns += 2 * kChunkWords) {
    take_rows(0), take_columns(2), multiply_by_columns();
    take_columns(1), multiply_by_rows(), next.take_turn();
    take_rows(1), multiply_by_columns();
    take_columns(0), multiply_by_rows(), next.take_turn();
    take_rows(2), multiply_by_rows();
    take_rows(0), multiply_by_rows(), next.take_turn();
    fetch_after(product, row, chunk * pace, lesser((chunk + 1) * pace, kSquareSide));
  }
}

template <int kVectors>
void finish_square(const StripProduct& product, int64_t row) {
  alignas(64) float sums[2][2][kTileWords];  // by column, and then by row
  store_tile<0>(sums[0][0]), store_tile<1>(sums[1][0]);
  store_tile<2>(sums[0][1]), store_tile<3>(sums[1][1]);
  const Output& output = product.output;
  Tile<1, kVectors, false> tile;
  tile.column = 0, tile.last_lanes = output.columns - (kVectors - 1) * kLanes;
  for (uint64_t r = 0, rows = lesser(kSquareSide, product.rows - row); r < rows; ++r) {
    tile.row = row + r;
    tile.start(product.resumes ? output.data + tile.row * output.row_stride : output.bias);
    tile.for_each([&](Vec& sum, int, int v) {
      sum += load(sums[v][r / kTileSide] + r % kTileSide * kLanes);
    });
    tile.finish(output);
  }
}

[[gnu::flatten]] float multiply_strip(const StripProduct& given, const StripSplit& strip) {
  const StripProduct product = given;  // which no store can change
  const int64_t squares = (product.rows + kSquareSide - 1) / kSquareSide;
  StripSplitter next(strip, squares * product.chunks * kTurnsPerChunk);
  for (int64_t row = 0; row < product.rows; row += kSquareSide) {
    multiply_square(product, row, next);
    product.output.columns > kLanes ? finish_square<2>(product, row)
                                    : finish_square<1>(product, row);
  }
  return next.greatest();
}

}  // namespace

constinit const SplitRoutines kSplitRoutines = {configure_tiles, release_tiles, split_rows,
                                                split_strip, multiply_strip};

}  // namespace ferrule::cpu::splitting
