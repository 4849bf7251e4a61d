#include "cpu/integer/gemm.h"

#include <cstring>

#include "cpu/scratch.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kBandRows = 32;
constexpr int64_t kStripeColumns = 64;      // a whole number of panels in any instruction set
constexpr int64_t kShallow = 128;           // up to this depth, a stripe is twice as wide
constexpr int64_t kBlockBytes = 384 << 10;  // of gathered rows
constexpr int64_t kMostRows = 256;          // in a block
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kLeastThreadWork = 512 << 10, kSmallTaskWork = 4 << 20;  // multiply-adds
constexpr int64_t kDepthWorthAResult = 256;  // a result's chain costs as much as a sum this long
constexpr int64_t kRowsWorthOfLoading = 64;  // a cold weight costs as much as using it this often
constexpr int64_t kWeightsWorthAResultByte = 4;  // that another core has written

}  // namespace

struct IntegerGemm::Scratch {
  int64_t* gathered;  // which block `rows` holds
  uint8_t *rows, *prepared;
  uint32_t *row_zeros, *row_sums;
  uint32_t *starts, *column_sums, *column_zeros;
  uint32_t* sums;
  int64_t bytes;
};

IntegerGemm::IntegerGemm(const Loops& loops, const Multiplier& multiplier,
                         const Attributes& attributes, Shape shape, Chain::Planned chain,
                         int threads)
    : loops_(&loops),
      multiplier_(&multiplier),
      method_(attributes.flag("small") ? multiplier.small : multiplier.any),
      shape_(shape),
      chain_(std::move(chain)),
      is_symmetric_(attributes.flag("symmetric")),
      padded_depth_(round_up(shape.depth, multiplier.depth_unit)),
      row_stride_((ceil_div(padded_depth_, kAlignment) | 1) * kAlignment),
      panel_bytes_(panel_bytes(multiplier, shape.depth)),
      band_rows_(round_up(kBandRows, multiplier.tile_rows)),
      stripe_columns_(kStripeColumns * (shape.depth <= kShallow ? 2 : 1)),
      stripes_(ceil_div(shape.columns, stripe_columns_)) {
  plan_tasks(threads);
  most_rows_ =
      ceil_div(ceil_div(shape.rows, multiplier.tile_rows), row_blocks_) * multiplier.tile_rows;
}

void IntegerGemm::plan_tasks(int threads) {
  const int64_t tile_rows = multiplier_->tile_rows, tiles = ceil_div(shape_.rows, tile_rows);
  const int64_t row_bytes = row_stride_ * (1 + (method_.prepare ? method_.size : 0));
  const int64_t most_rows = std::clamp(kBlockBytes / row_bytes, band_rows_, kMostRows);
  row_blocks_ = ceil_div(tiles, most_rows / tile_rows);
  stripe_ranges_ = 1;

  const int64_t work = product(Dims{shape_.groups, shape_.rows + kRowsWorthOfLoading,
                                    shape_.columns, shape_.depth + kDepthWorthAResult});
  threads_ = static_cast<int>(std::clamp<int64_t>(work / kLeastThreadWork, 1, threads));
  if (threads_ == 1) return;
  // Threads that share out rows each read all the weights, but leave their results where the next
  // kernel wants them.
  rows_lead_ = stripes_ < threads_ ||
               (tiles >= 2 * threads_ &&
                shape_.rows * shape_.result_size * kWeightsWorthAResultByte >= shape_.depth);
  if (rows_lead_ && shape_.groups < threads_)
    row_blocks_ = std::min(round_up(row_blocks_, threads_), tiles);
  // Many small tasks let the threads finish together, even if one of them is slower.
  const int64_t wanted =
      ceil_div(std::min(ceil_div(work, kSmallTaskWork * threads_), kTasksPerThread) * threads_,
               shape_.groups);
  stripe_ranges_ = ceil_div(wanted, row_blocks_);
  stripe_ranges_ =
      std::min(rows_lead_ ? stripe_ranges_ : round_up(stripe_ranges_, threads_), stripes_);
}

IntegerGemm::Task IntegerGemm::task_at(int64_t index) const {
  const int64_t per_group = row_blocks_ * stripe_ranges_, within = index % per_group;
  const int64_t block = rows_lead_ ? within / stripe_ranges_ : within % row_blocks_;
  const int64_t range = rows_lead_ ? within % stripe_ranges_ : within / row_blocks_;
  const int64_t tile_rows = multiplier_->tile_rows, tiles = ceil_div(shape_.rows, tile_rows);
  const auto start = [&](int64_t i) {
    return std::min(tiles * i / row_blocks_ * tile_rows, shape_.rows);
  };
  return {index / per_group, start(block), start(block + 1) - start(block),
          stripes_ * range / stripe_ranges_, stripes_ * (range + 1) / stripe_ranges_};
}

IntegerGemm::Scratch IntegerGemm::carve(std::byte* memory) const {
  Carver carver(memory);
  const int64_t block_bytes = most_rows_ * row_stride_;
  return {carver.take<int64_t>(1),
          carver.take<uint8_t>(block_bytes),
          carver.take<uint8_t>(method_.prepare ? method_.size * block_bytes : 0),
          carver.take<uint32_t>(most_rows_),
          carver.take<uint32_t>(most_rows_),
          carver.take<uint32_t>(stripe_columns_),
          carver.take<uint32_t>(stripe_columns_),
          carver.take<uint32_t>(stripe_columns_),
          carver.take<uint32_t>(band_rows_ * stripe_columns_),
          carver.bytes()};
}

int64_t IntegerGemm::scratch_bytes() const { return carve(nullptr).bytes; }

void IntegerGemm::run(const Frame& frame, const Operands& operands) const {
  for (int thread = 0; thread < threads_; ++thread) *carve(frame.scratch(thread)).gathered = -1;
  const int64_t tasks = shape_.groups * row_blocks_ * stripe_ranges_;
  parallel_for(threads_, tasks, [&](int64_t index, int thread) {
    const Task task = task_at(index);
    const Scratch scratch = carve(frame.scratch(thread));
    const int64_t block = task.group * shape_.rows + task.row;
    if (std::exchange(*scratch.gathered, block) != block) gather(operands, task, scratch);
    multiplier_->enter();
    for (int64_t stripe = task.first_stripe; stripe < task.end_stripe; ++stripe)
      run_stripe(frame, operands, task, stripe, scratch);
    multiplier_->leave();
  });
}

// What lies beyond a row's depth is left as it is, since it meets only zeros.
void IntegerGemm::gather(const Operands& operands, const Task& task, const Scratch& scratch) const {
  operands.gather(task.group, task.row, task.rows, scratch.rows, row_stride_);
  if (method_.prepare) method_.prepare(scratch.rows, task.rows * row_stride_, scratch.prepared);
  const int64_t rows = shape_.rows_share_zero && is_symmetric_ ? 1 : task.rows;
  uint32_t zero = 0;
  for (int64_t r = 0; r < rows; ++r) {
    if (r == 0 || !shape_.rows_share_zero) zero = operands.left_zero(task.group, task.row + r);
    scratch.row_zeros[r] = zero - method_.offset;
    if (is_symmetric_) continue;
    scratch.row_sums[r] = loops_->sum_codes(scratch.rows + r * row_stride_, shape_.depth) -
                          zero * static_cast<uint32_t>(shape_.depth);
  }
}

void IntegerGemm::run_stripe(const Frame& frame, const Operands& operands, const Task& task,
                             int64_t stripe, const Scratch& scratch) const {
  const int64_t width = multiplier_->panel_width, column = stripe * stripe_columns_;
  const int64_t columns = std::min(stripe_columns_, shape_.columns - column);
  const int64_t panels = ceil_div(columns, width);
  const int8_t* const all_panels = operands.panels(task.group);
  const int8_t* const first_panel = all_panels + column / width * panel_bytes_;

  for (int64_t panel = 0; panel < panels; ++panel) {
    std::memcpy(scratch.column_sums + panel * width,
                first_panel + panel * panel_bytes_ + padded_depth_ * width,
                width * sizeof(uint32_t));
  }
  std::fill_n(scratch.starts, panels * width, 0);
  if (shape_.rows_share_zero)
    loops_->subtract_outer(scratch.row_zeros, 1, scratch.column_sums, columns, scratch.starts, 0);
  if (!is_symmetric_) operands.right_zeros(task.group, column, columns, scratch.column_zeros);

  // In a real model the weights are cold, so the next stripe is fetched during this one.
  const int8_t* ahead = first_panel + panels * panel_bytes_;
  const int64_t ahead_bytes =
      stripe + 1 < stripes_ ? round_up(panel_bytes_ / ceil_div(task.rows, band_rows_), kAlignment)
                            : 0;
  const uint8_t* const left = method_.prepare ? scratch.prepared : scratch.rows;
  const int64_t stride = row_stride_ * method_.size;
  const int64_t top = task.row + (shape_.groups_side_by_side ? 0 : task.group * shape_.rows);
  const int64_t left_edge = shape_.groups_side_by_side ? task.group * shape_.columns : 0;

  for (int64_t row = 0; row < task.rows; row += band_rows_) {
    const int64_t rows = std::min(band_rows_, task.rows - row);
    for (int64_t panel = 0; panel < panels; ++panel, ahead += ahead_bytes) {
      method_.multiply({{left + row * stride, stride, rows},
                        padded_depth_,
                        first_panel + panel * panel_bytes_,
                        scratch.starts + panel * width,
                        scratch.sums + panel * width,
                        stripe_columns_,
                        ahead,
                        ahead_bytes});
    }
    const auto subtract = [&](const uint32_t* of_rows, const uint32_t* of_columns) {
      loops_->subtract_outer(of_rows + row, rows, of_columns, columns, scratch.sums,
                             stripe_columns_);
    };
    if (!shape_.rows_share_zero) subtract(scratch.row_zeros, scratch.column_sums);
    if (!is_symmetric_) subtract(scratch.row_sums, scratch.column_zeros);
    chain_.run(frame, {top + row, rows, left_edge + column, columns}, scratch.sums,
               stripe_columns_);
  }
}

}  // namespace ferrule::cpu
