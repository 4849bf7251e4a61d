// The product of split operands. Four tiles hold 32 x 32 sums, and the other four a piece of each
// operand. The six products of a chunk come in an order in which only one operand changes at a
// time.
#include "cpu/split/routines.h"

#include "cpu/split/splitting.h"
#include "cpu/vector/tile.h"

namespace ferrule::cpu::splitting {
namespace {

constexpr int kLeft = 4, kRight = 6;  // the first tile of each; those before are the sums
constexpr int64_t kTurnsPerChunk = 3;

template <int kDown, int kAcross>
class Block {
 public:
  Block(const StripProduct& product, int64_t row) : product_(product), row_(row) {}

  [[gnu::always_inline]] void run(StripSplitter& next) {
    for_each_tile([]<int kRow, int kColumn> { zero_tile<2 * kRow + kColumn>(); });
    const int64_t below = product_.chunks * kChunkWords;
    const uint32_t *left = product_.left + row_ / kTileSide * below, *right = product_.right;
    const auto take_left = [&](int piece) {
      load_tile<kLeft>(left + piece * kTileWords);
      if constexpr (kDown == 2) load_tile<kLeft + 1>(left + piece * kTileWords + below);
    };
    const auto take_right = [&](int piece) {
      load_tile<kRight>(right + 2 * piece * kTileWords);
      if constexpr (kAcross == 2) load_tile<kRight + 1>(right + (2 * piece + 1) * kTileWords);
    };
    const int64_t pace = (2 * kTileSide + product_.chunks - 1) / product_.chunks;
    for (int64_t chunk = 0; chunk < product_.chunks;
         ++chunk, left += kChunkWords, right += 2 * kChunkWords) {
      take_left(0), take_right(2), by_columns();
      take_right(1), by_rows(), next.take_turn();
      take_left(1), by_columns();
      take_right(0), by_rows(), next.take_turn();
      take_left(2), by_rows();
      take_left(0), by_rows(), next.take_turn();
      fetch_next_block(chunk * pace, lesser((chunk + 1) * pace, 2 * kTileSide));
    }
    finish();
  }

 private:
  template <class Body>
  [[gnu::always_inline]] static void for_each_tile(Body body) {
    body.template operator()<0, 0>();
    if constexpr (kAcross == 2) body.template operator()<0, 1>();
    if constexpr (kDown == 2) body.template operator()<1, 0>();
    if constexpr (kDown == 2 && kAcross == 2) body.template operator()<1, 1>();
  }

  // Tiles are not renamed, so each order is done soonest with the one that is loaded next.
  static void by_rows() {
    for_each_tile([]<int kRow, int kColumn> {
      add_product<2 * kRow + kColumn, kLeft + kRow, kRight + kColumn>();
    });
  }

  static void by_columns() {
    Block<kAcross, kDown>::for_each_tile([]<int kColumn, int kRow> {
      add_product<2 * kRow + kColumn, kLeft + kRow, kRight + kColumn>();
    });
  }

  // Below the strip's last block comes the next strip's first.
  void fetch_next_block(int64_t begin, int64_t end) const {
    const bool is_last = row_ + 2 * kTileSide >= product_.rows;
    const int64_t row = is_last ? 0 : row_ + 2 * kTileSide;
    Tile<1, 2, true> tile;
    tile.column = is_last ? kStripColumns : 0;
    for (tile.row = row + begin; tile.row < lesser(row + end, product_.rows); ++tile.row)
      tile.fetch(product_.output);
  }

  void finish() const {
    alignas(64) float sums[kAcross][kDown][kTileWords];
    for_each_tile(
        [&]<int kRow, int kColumn> { store_tile<2 * kRow + kColumn>(sums[kColumn][kRow]); });
    const Output output = product_.output;
    const bool resumes = product_.resumes;
    const int64_t rows = lesser(kDown * kTileSide, product_.rows - row_);
    Tile<1, kAcross, false> tile;
    tile.column = 0, tile.last_lanes = output.columns - (kAcross - 1) * kLanes;
    for (int64_t r = 0; r < rows; ++r) {
      tile.row = row_ + r;
      tile.start(resumes ? output.data + tile.row * output.row_stride : output.bias);
      tile.for_each([&](Vec& sum, int, int v) {
        sum += load(sums[v][r / kTileSide] + r % kTileSide * kLanes);
      });
      tile.finish(output);
    }
  }

  template <int, int>
  friend class Block;

  const StripProduct& product_;
  const int64_t row_;
};

template <int kAcross>
[[gnu::flatten]] float multiply_blocks(const StripProduct& given, const StripSplit& strip) {
  const StripProduct product = given;  // which no store can change
  const int64_t blocks = (product.rows + 2 * kTileSide - 1) / (2 * kTileSide);
  StripSplitter next(strip, blocks * product.chunks * kTurnsPerChunk);
  int64_t row = 0;
  for (; row + kTileSide < product.rows; row += 2 * kTileSide)
    Block<2, kAcross>(product, row).run(next);
  if (row < product.rows) Block<1, kAcross>(product, row).run(next);
  return next.greatest();
}

float multiply_strip(const StripProduct& product, const StripSplit& next) {
  return product.output.columns > kTileSide ? multiply_blocks<2>(product, next)
                                            : multiply_blocks<1>(product, next);
}

}  // namespace

constinit const SplitRoutines kSplitRoutines = {take_tiles, release_tiles, split_rows, split_strip,
                                                multiply_strip};

}  // namespace ferrule::cpu::splitting
