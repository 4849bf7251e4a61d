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
constexpr int64_t kMostSquares = 8;          // down a block
constexpr int64_t kStripeStrips = 2;  // for an epilogue's program, which is slow on short rows

// Rough costs, in the time that the vector kernel takes for one multiply-add.
constexpr double kProductCost = 0.62;                             // for each multiply-add
constexpr double kLeftCost = 25, kRightCost = 12, kSumCost = 70;  // for each element
constexpr double kStreamCost = 25;                                // of a weight from memory
constexpr double kPassCost = 300'000;

// The tiles are twice as fast as the vectors while the core's other thread is idle, but slower when
// it is busy, so they must promise a clear gain. Splitting a weight hides the wait for it.
constexpr double kMargin = 0.15, kHiddenCost = 8;

int64_t chunks_of(const GemmShape& shape) {
  return ceil_div(shape.segments * ceil_div(shape.depth, kTileSide), 2);
}

double cost_of(const GemmShape& shape) {
  const double rows = round_up(shape.rows, kSquareSide),
               columns = round_up(shape.columns, kSquareSide);
  const double depth = chunks_of(shape) * kSquareSide,
               passes = ceil_div(chunks_of(shape), kMostChunks);
  const double products = depth * (rows * columns * (kProductCost + kMargin) + rows * kLeftCost +
                                   columns * (kRightCost - kHiddenCost));
  return shape.groups * (products + passes * rows * columns * kSumCost) + passes * kPassCost;
}

// What is lost to the flushing of subnormals is then under 2^-96 in any term, and under 2^-66 of
// the product of the two magnitudes.
bool is_ordinary(float greatest) {
  return greatest == 0 || (0x1p-30f <= greatest && greatest <= 0x1p30f);
}

}  // namespace

// One thread's part of a run. Blocks are numbered through all the groups, and strips through all
// the blocks.
class alignas(kAlignment) SplitGemm::Worker {
 public:
  Worker(const SplitGemm& gemm, const Frame& frame, const GemmOperands& operands, int thread)
      : gemm_(gemm),
        shape_(gemm.shape_),
        routines_(*gemm.routines_),
        frame_(frame),
        operands_(operands),
        scratch_(gemm.carve(frame.scratch(thread))) {}

  void start_pass(int64_t index) {
    const int64_t first = gemm_.chunks_ * index / gemm_.passes_;
    pass_ = {gemm_.spans_.data() + 2 * first, gemm_.chunks_ * (index + 1) / gemm_.passes_ - first};
    is_first_ = index == 0, is_last_ = index + 1 == gemm_.passes_;
    task_ = block_ = ready_ = -1;
  }

  void run(int64_t task) {
    // The pool gives a thread its own share in order, and those of others backwards.
    direction_ = task_ < 0 || task == task_ + 1 ? 1 : -1;
    task_ = task;
    const int64_t stripes = ceil_div(gemm_.strips_, gemm_.stripe_);
    const int64_t first = task % stripes * gemm_.stripe_,
                  end = std::min(first + gemm_.stripe_, gemm_.strips_);
    if (block_ != task / stripes) take_block(task / stripes);
    routines_.configure_tiles();
    for (int64_t i = 0; i < end - first; ++i) multiply(direction_ > 0 ? first + i : end - 1 - i);
    routines_.release_tiles();
    if (!is_last_) return;
    const int64_t columns = std::min(end * kSquareSide, shape_.columns) - first * kSquareSide;
    gemm_.epilogue_.finish(frame_, scratch_.epilogue,
                           {top_, rows_, edge_ + first * kSquareSide, columns});
  }

  float greatest_left = 0, greatest_right = 0;

 private:
  void take_block(int64_t block) {
    const int64_t group = block / gemm_.blocks_, within = block % gemm_.blocks_;
    const auto start = [&](int64_t i) {
      return std::min(gemm_.squares_ * i / gemm_.blocks_ * kSquareSide, shape_.rows);
    };
    block_ = block, rows_ = start(within + 1) - start(within);
    top_ = shape_.top_of(group) + start(within), edge_ = shape_.left_of(group);
    const int64_t offset = operands_.rows(group, start(within), rows_, scratch_.table);
    const RowTable table = {scratch_.table, rows_, rows_, shape_.segments, offset};
    greatest_left = std::max(greatest_left, routines_.split_rows(table, pass_, scratch_.left));
  }

  void multiply(int64_t strip_in_block) {
    const int64_t strip = block_ * gemm_.strips_ + strip_in_block,
                  column = strip_in_block * kSquareSide;
    if (strip != ready_)
      greatest_right = std::max(greatest_right, routines_.split_strip(split_of(strip)));
    ready_ = strip + direction_;
    Output output = gemm_.epilogue_.output(frame_, top_, edge_ + column,
                                           std::min(kSquareSide, shape_.columns - column));
    if (!is_last_) output.addend = nullptr, output.clamps = false;
    const StripProduct product = {
        scratch_.left, scratch_.right[strip % 2], rows_, pass_.chunks, !is_first_, output};
    greatest_right = std::max(greatest_right, routines_.multiply_strip(product, split_of(ready_)));
  }

  bool exists(int64_t strip) const {
    return 0 <= strip && strip < shape_.groups * gemm_.blocks_ * gemm_.strips_;
  }

  StripSplit split_of(int64_t strip) const {
    if (!exists(strip)) return {};
    const int64_t later = exists(strip + direction_) ? strip + direction_ : strip;
    return {pass_,
            {columns_of(strip, 0), columns_of(strip, 1)},
            {columns_of(later, 0), columns_of(later, 1)},
            shape_.width,
            scratch_.right[strip % 2]};
  }

  // A half that has no columns repeats the other.
  const float* columns_of(int64_t strip, int half) const {
    int64_t column = strip % gemm_.strips_ * kSquareSide + half * kTileSide;
    if (column >= shape_.columns) column -= kTileSide;
    const int64_t within = column % shape_.width;
    return operands_.panels(strip / gemm_.strips_ / gemm_.blocks_) +
           (column - within) * shape_.segments * shape_.depth + within;
  }

  const SplitGemm& gemm_;
  const GemmShape& shape_;
  const SplitRoutines& routines_;
  const Frame& frame_;
  const GemmOperands& operands_;
  const Scratch scratch_;

  Pass pass_ = {};
  bool is_first_ = true, is_last_ = true;
  int64_t task_ = -1, direction_ = 1;
  int64_t block_ = -1, rows_ = 0, top_ = 0, edge_ = 0;  // the block whose pieces it holds
  int64_t ready_ = -1;                                  // and the strip
};

std::optional<SplitGemm> SplitGemm::plan(const GemmShape& shape, const Epilogue::Planned& epilogue,
                                         int threads, double rival) {
  if (shape.width % kTileSide != 0 || cost_of(shape) >= rival) return std::nullopt;
  return SplitGemm(shape, epilogue, threads);
}

SplitGemm::SplitGemm(const GemmShape& shape, const Epilogue::Planned& epilogue, int threads)
    : routines_(kSplit),
      shape_(shape),
      epilogue_(epilogue),
      chunks_(chunks_of(shape)),
      passes_(ceil_div(chunks_, kMostChunks)),
      strips_(ceil_div(shape.columns, kSquareSide)),
      squares_(ceil_div(shape.rows, kSquareSide)),
      blocks_(count_blocks(threads)),
      stripe_(epilogue.has_program() ? kStripeStrips : 1) {
  for (int64_t segment = 0; segment < shape.segments; ++segment) {
    for (int64_t k = 0; k < shape.depth; k += kTileSide) {
      spans_.push_back({segment, k, std::min(kTileSide, shape.depth - k),
                        (segment * shape.depth + k) * shape.width});
    }
  }
  spans_.resize(2 * chunks_);
}

double SplitGemm::cost() const { return cost_of(shape_); }

// Threads that share a block each split its rows, and each block streams and splits all the
// weights.
int64_t SplitGemm::count_blocks(int threads) const {
  const int64_t square_bytes = ceil_div(chunks_, passes_) * 2 * kChunkWords * sizeof(uint32_t);
  const int64_t fewest = ceil_div(squares_, std::min(kMostSquares, kBlockBytes / square_bytes));
  const int64_t sharers = ceil_div(threads, shape_.groups);
  const auto time_for = [&](int64_t blocks) {
    const double rows = ceil_div(squares_, blocks) * kSquareSide;
    const double strips = ceil_div(blocks * strips_, sharers);
    return ceil_div(blocks, sharers) * rows * kLeftCost +
           strips * kSquareSide * std::max(rows * kProductCost + kRightCost, kStreamCost);
  };
  int64_t best = fewest;
  for (int64_t blocks = fewest + 1; blocks <= std::min(fewest + sharers - 1, squares_); ++blocks) {
    if (time_for(blocks) < time_for(best)) best = blocks;
  }
  return best;
}

SplitGemm::Scratch SplitGemm::carve(std::byte* start) const {
  Carver memory(start);
  const int64_t squares = ceil_div(squares_, blocks_);
  const int64_t words = ceil_div(chunks_, passes_) * 2 * kChunkWords;  // of 32 rows or columns
  return {memory.take<const float*>(squares * kSquareSide * shape_.segments),
          memory.take<uint32_t>(squares * words),
          {memory.take<uint32_t>(words), memory.take<uint32_t>(words)},
          memory.take<std::byte>(epilogue_.scratch_bytes()),
          memory.bytes()};
}

bool SplitGemm::run(const Frame& frame, const GemmOperands& operands) const {
  std::vector<Worker> workers;
  workers.reserve(frame.threads);
  for (int thread = 0; thread < frame.threads; ++thread)
    workers.emplace_back(*this, frame, operands, thread);
  for (int64_t pass = 0; pass < passes_; ++pass) {
    for (Worker& worker : workers) worker.start_pass(pass);
    parallel_for(frame.threads, shape_.groups * blocks_ * ceil_div(strips_, stripe_),
                 [&](int64_t task, int thread) { workers[thread].run(task); });
  }
  return is_ordinary(
             std::ranges::max_element(workers, {}, &Worker::greatest_left)->greatest_left) &&
         is_ordinary(
             std::ranges::max_element(workers, {}, &Worker::greatest_right)->greatest_right);
}

}  // namespace ferrule::cpu
