#include "cpu/gemm/rounded.h"

#include <cstring>

namespace ferrule::cpu {
namespace {

constexpr int64_t kSize = sizeof(uint16_t);
constexpr int64_t kLongestRoundedPass = 2 * kLongestPass;  // as many bytes
constexpr int64_t kMaxRows = 144, kMinRows = 48;
constexpr double kTermsPerFloat = 2;  // in the time of one float32 multiply-add

// Tile registers load rows that are evenly spaced, and no others.
bool needs_packing(const Problem& problem, DType left) {
  const Microkernel& kernel = problem.kernel;
  return left != kernel.left || kernel.depth_unit > kernel.interleave ||
         problem.shape.depth % kernel.interleave != 0;
}

int64_t packed_depth(const Problem& problem) {
  return round_up(problem.shape.total_depth(), problem.kernel.depth_unit);
}

Passes passes_of(const Problem& problem, DType left) {
  const int64_t unit = problem.kernel.depth_unit;
  if (needs_packing(problem, left)) return {1, packed_depth(problem), kLongestRoundedPass, unit};
  return {problem.shape.segments, problem.shape.depth, kLongestRoundedPass, unit};
}

int64_t rows_in_cache(const Problem& problem, DType left) {
  const int64_t depth = needs_packing(problem, left) ? problem.shape.groups * packed_depth(problem)
                                                     : passes_of(problem, left)[0].depth;
  return std::clamp(platform::l2_cache_bytes() / 3 / kSize / std::max<int64_t>(depth, 1), kMinRows,
                    kMaxRows);
}

}  // namespace

Rounded::Rounded(std::shared_ptr<const Problem> problem, DType left)
    : Direct(problem, passes_of(*problem, left), problem->kernel.tile_rows,
             rows_in_cache(*problem, left)),
      kernel_(problem_->kernel),
      left_(left),
      packs_(needs_packing(*problem_, left)),
      holds_sums_(problem_->epilogue.rounds() &&
                  (passes_.count() > 1 || problem_->epilogue.has_program())),
      group_depth_(packed_depth(*problem_)),
      row_bytes_(staggered<uint8_t>(shape_.groups * group_depth_ * kSize + kAlignment / 2)),
      sums_stride_(staggered(blocking_.stripe * problem_->right.width())) {
  const int64_t cached = platform::l2_cache_bytes() / 2;
  streams_left_ = shape_.segments == 1 && shape_.groups == 1 && shape_.depth >= shape_.columns &&
                  passes_.count() == 1 && shape_.depth * shape_.columns * kSize <= cached &&
                  shape_.rows > blocking_.max_rows;
  blocking_.min_rows = kMinRows;
  blocking_.work /= kTermsPerFloat;
  if (packs_) blocking_.loop = Blocking::Loop::kKeepBlock;
  const int64_t rows = blocking_.max_rows;
  packed_ = layout_.add<uint8_t>(packs_ ? rows * row_bytes_ : 0);
  rows_ = layout_.add<const void*>(rows), sources_ = layout_.add<const void*>(rows);
  sums_ = layout_.add<float>(holds_sums_ ? rows * sums_stride_ : 0);
}

double Rounded::cost(const Problem& problem) { return Direct::cost(problem) / kTermsPerFloat; }

void Rounded::load(const Worker& worker, RowBlock block, int64_t pass) const {
  Direct::load(worker, block, pass);
  if (!packs_) return;
  const RowTable table = table_of(worker, block);
  const int64_t bytes = shape_.depth * kSize;
  const bool rounds = left_ != kernel_.left;
  for (int64_t group = 0; group < shape_.groups; ++group) {
    uint8_t* packed = packed_.in(worker.scratch) + group * group_depth_ * kSize;
    for (int64_t segment = 0; segment < shape_.segments; ++segment, packed += bytes) {
      const void* const* sources = table.pointers + segment * table.stride;
      if (const int64_t offset = group * shape_.depth * size_of(left_)) {
        for (int64_t r = 0; r < block.rows; ++r)
          sources_.in(worker.scratch)[r] = static_cast<const uint8_t*>(sources[r]) + offset;
        sources = sources_.in(worker.scratch);
      }
      if (rounds) {
        kernel_.pack_left({sources, block.rows, shape_.depth, packed, row_bytes_});
        continue;
      }
      for (int64_t r = 0; r < block.rows; ++r)
        std::memcpy(packed + r * row_bytes_, sources[r], bytes);
    }
    const int64_t padding = (group_depth_ - shape_.total_depth()) * kSize;
    const int64_t zeroed = rounds && shape_.depth % 2 == 1 ? kSize : 0;
    for (int64_t r = 0; padding > zeroed && r < block.rows; ++r)
      std::memset(packed + r * row_bytes_, 0, padding);
  }
  for (int64_t r = 0; r < block.rows; ++r)
    rows_.in(worker.scratch)[r] = packed_.in(worker.scratch) + r * row_bytes_;
}

// Each panel takes a part of the next block's rows, if those lie together.
Prefetch Rounded::coming_rows(const Frame& frame, const GemmStep& step) const {
  const int64_t row = step.block.row + step.block.rows;
  const int64_t rows = std::min(step.block.rows, shape_.rows - row);
  if (rows == 0) return {};
  const auto address_of = [&](int64_t index) {
    const void* pointer;
    problem_->left->locate(frame.data[1], {step.block.matrix, index, 1}, &pointer);
    return reinterpret_cast<uintptr_t>(pointer);
  };
  const uintptr_t start = address_of(row), each = shape_.depth * size_of(left_);
  if (address_of(row + rows - 1) - start != (rows - 1) * each) return {};
  const int64_t bytes = rows * each / blocking_.panels;
  return {reinterpret_cast<const void*>(start + step.panel * bytes), bytes};
}

// The panels of a stripe are neighbours, so no two of them have the same place.
float* Rounded::held_sums(const Worker& worker, int64_t panel) const {
  return sums_.in(worker.scratch) + panel % blocking_.stripe * problem_->right.width();
}

void Rounded::multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const {
  const int64_t rows = step.block.rows;
  PanelProduct product = product_of(worker, step, table_of(worker, step.block));
  if (packs_) {
    const int64_t offset = group_of(step.panel) * group_depth_ + passes_[step.pass].start;
    product.table = {rows_.in(worker.scratch), rows, rows, 1, offset};
    product.packed = {packed_.in(worker.scratch) + offset * kSize, row_bytes_, rows};
  }
  if (holds_sums_) {
    Output& output = product.output;
    output.data = held_sums(worker, step.panel), output.row_stride = sums_stride_;
    output.rounds = false;
  }
  product.prefetch =
      streams_left_ ? coming_rows(worker.frame, step) : prefetch_for(worker.frame, step, next);
  const MicrokernelScope scope(kernel_);
  kernel_.multiply(product);
}

void Rounded::finish(const Worker& worker, RowBlock block, int64_t first, int64_t end) const {
  if (!holds_sums_) return Direct::finish(worker, block, first, end);
  const int64_t width = problem_->right.width();
  for (int64_t panel = first, stop; panel < end; panel = stop) {
    // As many panels as have their sums side by side.
    for (stop = panel + 1; stop < end && stop % blocking_.stripe != 0 &&
                           column_of(stop) - column_of(stop - 1) == width;) {
      ++stop;
    }
    const Strip sums = {reinterpret_cast<std::byte*>(held_sums(worker, panel)), sums_stride_, 1};
    run_program(worker, block, panel, stop, &sums);
  }
}

}  // namespace ferrule::cpu
