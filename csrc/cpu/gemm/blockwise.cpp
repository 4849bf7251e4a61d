#include "cpu/gemm/blockwise.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kMaxRows = 144, kMinRows = 24;
constexpr int64_t kTermsPerFloat = 2;  // in the time of one float32 multiply-add

int64_t row_bytes(const GemmShape& shape) {
  return staggered<uint8_t>(ceil_div(shape.depth, kRoundedRun) * kRoundedRunBytes);
}

}  // namespace

Blockwise::Blockwise(std::shared_ptr<const Problem> problem, const QuantizedWeights& weights)
    : Direct(problem, {1, problem->shape.depth, problem->shape.depth}, problem->kernel.tile_rows,
             std::clamp(platform::l2_cache_bytes() / 3 / row_bytes(problem->shape), kMinRows,
                        kMaxRows)),
      weights_(weights),
      row_bytes_(row_bytes(shape_)),
      packed_(layout_.add<uint8_t>(blocking_.max_rows * row_bytes_)) {
  blocking_.min_rows = kMinRows;
  blocking_.work /= kTermsPerFloat;
  blocking_.loop = Blocking::Loop::kKeepBlock;
}

void Blockwise::load(const Worker& worker, RowBlock block, int64_t pass) const {
  Direct::load(worker, block, pass);
  const QuantizedPanel panel = weights_.panel(problem_->right, worker.frame, block.matrix, 0);
  problem_->kernel.pack_left({.rows = table_of(worker, block).pointers,
                              .count = block.rows,
                              .depth = shape_.depth,
                              .packed = packed_.in(worker.scratch),
                              .stride = row_bytes_,
                              .quantized = &panel});
}

void Blockwise::multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const {
  const Panels& right = problem_->right;
  const QuantizedPanel panel = weights_.panel(right, worker.frame, step.block.matrix, step.panel);
  PanelProduct product = product_of(worker, step, table_of(worker, step.block));
  product.packed = {packed_.in(worker.scratch), row_bytes_, step.block.rows};
  product.quantized = &panel;
  if (next.block.rows > 0) product.prefetch = {weights_of(worker.frame, next), right.panel_bytes()};
  problem_->kernel.multiply(product);
}

}  // namespace ferrule::cpu
