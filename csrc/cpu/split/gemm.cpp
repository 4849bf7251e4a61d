#include "cpu/split/gemm.h"

#include "cpu/scratch.h"

namespace ferrule::cpu {
namespace {

#if defined(__x86_64__) && !FERRULE_EMULATE_AVX512
constexpr const SplitRoutines* kSplit = &splitting::kSplitRoutines;
#else
constexpr const SplitRoutines* kSplit = nullptr;
#endif

constexpr int64_t kMostChunks = 24;          // in a pass
constexpr int64_t kBlockBytes = 1024 << 10;  // of split rows: half the L2 cache
constexpr int64_t kMostRowTiles = 16;
constexpr int64_t kStripeStrips = 8;  // finished together, while they are in the cache

// Rough costs, in the time that the vector kernel takes for one multiply-add.
constexpr double kProductCost = 0.38;                           // for each multiply-add
constexpr double kLeftCost = 12, kRightCost = 4, kSumCost = 5;  // for each element
constexpr double kStreamCost = 25;                              // of a weight from memory
constexpr double kTaskCost = 40'000;

int64_t chunks_of(const GemmShape& shape) {
  return ceil_div(shape.segments * ceil_div(shape.depth, kTileSide), 2);
}

double block_cost(double rows, double columns, int64_t chunks) {
  const double depth = chunks * 2 * kTileSide, passes = ceil_div(chunks, kMostChunks);
  return depth * (rows * columns * kProductCost + rows * kLeftCost + columns * kRightCost) +
         passes * rows * columns * kSumCost + kTaskCost;
}

double cost_of(const GemmShape& shape) {
  return shape.groups * block_cost(round_up(shape.rows, kTileSide),
                                   round_up(shape.columns, kTileSide), chunks_of(shape));
}

// What is lost to the flushing of subnormals is then under 2^-96 in any term, and under 2^-66 of
// the product of the two magnitudes.
bool is_ordinary(float greatest) {
  return greatest == 0 || (0x1p-30f <= greatest && greatest <= 0x1p30f);
}

}  // namespace

std::optional<SplitGemm> SplitGemm::plan(const Routines& routines, const GemmShape& shape,
                                         const Epilogue::Planned& epilogue, int threads,
                                         double rival) {
  if (shape.depth == 0) return std::nullopt;
  if (cost_of(shape) >= rival) return std::nullopt;
  return SplitGemm(routines, shape, epilogue, threads);
}

SplitGemm::SplitGemm(const Routines& routines, const GemmShape& shape,
                     const Epilogue::Planned& epilogue, int threads)
    : routines_(kSplit),
      shape_(shape),
      epilogue_(epilogue),
      panel_width_(routines.panel_width),
      chunks_(chunks_of(shape)),
      passes_(ceil_div(chunks_, kMostChunks)),
      strips_(ceil_div(shape.columns, kStripColumns)),
      row_tiles_(ceil_div(shape.rows, kTileSide)) {
  for (int64_t segment = 0; segment < shape.segments; ++segment) {
    for (int64_t k = 0; k < shape.depth; k += kTileSide) {
      spans_.push_back({segment, k, std::min(kTileSide, shape.depth - k),
                        (segment * shape.depth + k) * panel_width_});
    }
  }
  spans_.resize(2 * chunks_);
  plan_tasks(threads);
}

double SplitGemm::cost() const { return cost_of(shape_); }

// Threads that share out the strips each split all the rows, and those that share out the rows each
// stream all the weights.
void SplitGemm::plan_tasks(int threads) {
  const int64_t tile_bytes = ceil_div(chunks_, passes_) * kChunkWords * sizeof(uint32_t);
  const int64_t fewest = ceil_div(row_tiles_, std::min(kMostRowTiles, kBlockBytes / tile_bytes));
  const int64_t sharers = ceil_div(threads, shape_.groups);
  double least = std::numeric_limits<double>::infinity();
  for (int64_t ranges = 1; ranges <= std::min(sharers, strips_); ++ranges) {
    const int64_t blocks = std::min(round_up(fewest, ceil_div(sharers, ranges)), row_tiles_);
    const double rows = ceil_div(row_tiles_, blocks) * kTileSide,
                 columns = ceil_div(strips_, ranges) * kStripColumns;
    const double cost =
        ceil_div(shape_.groups * blocks * ranges, threads) *
        (block_cost(rows, columns, chunks_) + shape_.segments * shape_.depth * columns *
                                                  std::max(kStreamCost - rows * kProductCost, 0.0));
    if (cost < least) least = cost, row_blocks_ = blocks, strip_ranges_ = ranges;
  }
}

SplitGemm::Scratch SplitGemm::carve(std::byte* start) const {
  Carver memory(start);
  const int64_t tiles = ceil_div(row_tiles_, row_blocks_);
  const int64_t words = ceil_div(chunks_, passes_) * kChunkWords;
  return {memory.take<const float*>(tiles * kTileSide * shape_.segments),
          memory.take<uint32_t>(tiles * words),
          {memory.take<uint32_t>(2 * words), memory.take<uint32_t>(2 * words)},
          memory.take<std::byte>(epilogue_.scratch_bytes()),
          memory.bytes()};
}

SplitGemm::Task SplitGemm::task_at(int64_t index) const {
  const int64_t block = index % row_blocks_, range = index / row_blocks_ % strip_ranges_;
  const auto row = [&](int64_t i) {
    return std::min(row_tiles_ * i / row_blocks_ * kTileSide, shape_.rows);
  };
  const auto strip = [&](int64_t i) { return strips_ * i / strip_ranges_; };
  return {index / row_blocks_ / strip_ranges_, row(block), row(block + 1) - row(block),
          strip(range), strip(range + 1) - strip(range)};
}

Pass SplitGemm::pass_at(int64_t index) const {
  const int64_t first = chunks_ * index / passes_;
  return {spans_.data() + 2 * first, chunks_ * (index + 1) / passes_ - first};
}

// A task's steps are its strips, pass after pass. The one after its last has nothing to split.
StripSplit SplitGemm::split_at(const float* panels, const Task& task, int64_t step,
                               const Scratch& scratch) const {
  const int64_t steps = passes_ * task.strips, later = (step + 1) % steps;
  if (step == steps) return {};
  const auto offset = [&](int64_t of_step, int half) {
    const int64_t strip = task.first_strip + of_step % task.strips;
    const int64_t column = std::min(strip * kStripColumns + half * kTileSide,
                                    round_up(shape_.columns, kTileSide) - kTileSide);
    const int64_t within = column % panel_width_;
    return (column - within) * shape_.segments * shape_.depth + within;
  };
  StripSplit split = {pass_at(step / task.strips), {}, {}, scratch.right[step % 2]};
  const int64_t deeper =
      pass_at(later / task.strips).spans->panel_offset - split.pass.spans->panel_offset;
  for (int half = 0; half < 2; ++half) {
    split.columns[half] = panels + offset(step, half);
    split.ahead[half] = offset(later, half) - offset(step, half) + deeper;
  }
  return split;
}

bool SplitGemm::run(const Frame& frame, const GemmOperands& operands) const {
  std::vector<Magnitudes> seen(frame.threads);
  parallel_for(frame.threads, shape_.groups * row_blocks_ * strip_ranges_,
               [&](int64_t index, int thread) {
                 Magnitudes greatest = seen[thread];
                 routines_->take_tiles();
                 run_task(frame, operands, task_at(index), carve(frame.scratch(thread)), greatest);
                 routines_->release_tiles();
                 seen[thread] = greatest;
               });
  return is_ordinary(std::ranges::max(seen, {}, &Magnitudes::left).left) &&
         is_ordinary(std::ranges::max(seen, {}, &Magnitudes::right).right);
}

void SplitGemm::run_task(const Frame& frame, const GemmOperands& operands, const Task& task,
                         const Scratch& scratch, Magnitudes& greatest) const {
  const RowTable rows = {scratch.table, task.rows, task.rows, shape_.segments,
                         operands.rows(task.group, task.row, task.rows, scratch.table)};
  const float* panels = operands.panels(task.group);
  const int64_t top = shape_.top_of(task.group) + task.row, edge = shape_.left_of(task.group);
  const auto note = [](float& held, float seen) { held = std::max(held, seen); };
  note(greatest.right, routines_->split_strip(split_at(panels, task, 0, scratch)));
  for (int64_t index = 0, step = 0; index < passes_; ++index) {
    const Pass pass = pass_at(index);
    const bool is_last = index + 1 == passes_;
    note(greatest.left, routines_->split_rows(rows, pass, scratch.left));
    for (int64_t strip = 0; strip < task.strips; ++strip, ++step) {
      const int64_t column = (task.first_strip + strip) * kStripColumns;
      Output output = epilogue_.output(frame, top, edge + column,
                                       std::min(kStripColumns, shape_.columns - column));
      if (!is_last) output.addend = nullptr, output.clamps = false;
      note(greatest.right, routines_->multiply_strip({scratch.left, scratch.right[step % 2],
                                                      task.rows, pass.chunks, index > 0, output},
                                                     split_at(panels, task, step + 1, scratch)));
      if (is_last && (strip + 1 == task.strips || (strip + 1) % kStripeStrips == 0)) {
        const int64_t earlier = strip % kStripeStrips * kStripColumns;
        epilogue_.finish(frame, scratch.epilogue,
                         {top, task.rows, edge + column - earlier, earlier + output.columns});
      }
    }
  }
}

}  // namespace ferrule::cpu
