#include "cpu/gemm/dequantizing.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kPassDepth = 256, kMaxPerWord = 16;
constexpr int64_t kMaxRows = 192;  // that share the dequantising of a panel

Passes passes_of(const GemmShape& shape) {
  if (shape.rows <= kMaxQuantizedRows) return {1, shape.depth, shape.depth};
  return {1, shape.depth, kPassDepth, kMaxPerWord};
}

}  // namespace

Dequantizing::Dequantizing(std::shared_ptr<const Problem> problem, const QuantizedWeights& weights)
    : Direct(problem, passes_of(problem->shape), problem->kernel.tile_rows, kMaxRows),
      weights_(weights),
      floats_(layout_.add<float>(kPassDepth * problem_->right.width())) {
  blocking_.shares_rows = false;
  blocking_.stripe = 1;
}

void Dequantizing::multiply(const Worker& worker, const GemmStep& step, const GemmStep&) const {
  const QuantizedPanel panel =
      weights_.panel(problem_->right, worker.frame, step.block.matrix, step.panel);
  PanelProduct product = product_of(worker, step, table_of(worker, step.block));
  if (shape_.rows <= kMaxQuantizedRows)
    return problem_->routines.multiply_quantized(product.table, shape_.depth, panel,
                                                 product.output);
  float* const floats = floats_.in(worker.scratch);
  problem_->routines.dequantize_panel(panel, product.table.offset, product.depth, floats);
  product.panel = floats;
  problem_->kernel.multiply(product);
}

}  // namespace ferrule::cpu
