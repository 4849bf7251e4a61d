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

Dequantizing::Dequantizing(std::shared_ptr<const Problem> problem, const Loaded& loaded)
    : Direct(problem, passes_of(problem->shape), problem->kernel.tile_rows, kMaxRows),
      loaded_(loaded),
      floats_(layout_.add<float>(kPassDepth * problem_->right.width())) {
  blocking_.shares_rows = false;
  blocking_.stripe = 1;
}

void Dequantizing::multiply(const Worker& worker, const GemmStep& step, const GemmStep&) const {
  const int64_t width = problem_->right.width();
  const auto start = [&](const Loaded::Parameter& parameter) {
    return reinterpret_cast<const float*>(parameter.panels.get()) +
           step.panel * parameter.blocks * width;
  };
  const QuantizedPanel panel = {problem_->right.at<uint32_t>(worker.frame, 0, step.panel),
                                start(loaded_.scales),
                                start(loaded_.zeros),
                                loaded_.scales.blocks > 1 ? width : 0,
                                loaded_.zeros.blocks > 1 ? width : 0,
                                loaded_.bits,
                                loaded_.block};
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
