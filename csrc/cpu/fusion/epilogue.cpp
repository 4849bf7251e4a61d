#include "cpu/fusion/epilogue.h"

#include "cpu/tensor/block_copy.h"

namespace ferrule::cpu {

Epilogue::Epilogue(const Routines& routines, const Attributes& attributes)
    : program_(std::make_shared<FusedProgram>(routines, attributes)),
      has_bias_(attributes.flag("has_bias")),
      has_addend_(attributes.flag("has_addend")),
      clamps_(attributes.flag("clamps")),
      low_(static_cast<float>(attributes.get<double>("low"))),
      high_(static_cast<float>(attributes.get<double>("high"))) {}

Epilogue::Planned Epilogue::plan(const Signature& signature) const {
  const Layout& result = signature.operands[0];
  Planned planned;
  const StridedIterator rows(result, 0, result.rank() - 1);
  if (rows.innermost().size != rows.count())
    throw std::logic_error("a result's rows are not evenly spaced");
  const int64_t row_stride = rows.count() > 1 ? rows.innermost().strides[0] : result.shape.back();
  planned.prototype_ = {nullptr, row_stride, 0, nullptr, nullptr, clamps_, low_, high_};
  planned.element_size_ = size_of(result.dtype);
  planned.has_bias_ = has_bias_;
  planned.has_addend_ = has_addend_;
  const auto others = std::span(signature.operands).last(program_->operands() - 1);
  planned.first_ = first_operand(signature);
  if (!program_->empty()) {
    std::vector<Layout> operands = {result};
    operands.insert(operands.end(), others.begin(), others.end());
    planned.loop_.emplace(program_, operands, true);
  }
  return planned;
}

Output Epilogue::Planned::output(const Frame& frame, int64_t row, int64_t column,
                                 int64_t columns) const {
  Output output = prototype_;
  const int64_t offset = (row * output.row_stride + column) * element_size_;
  output.data = frame.data[0] + offset;
  output.columns = columns;
  if (has_bias_) output.bias = frame.data[first_] + column * element_size_;
  if (has_addend_) output.addend = frame.data[first_ + has_bias_] + offset;
  return output;
}

void Epilogue::Planned::finish(const Frame& frame, std::byte* scratch, Region region,
                               const Strip* sums) const {
  if (loop_) {
    loop_->run({frame.data[0], frame.data.subspan(first_ + has_bias_ + has_addend_), sums}, scratch,
               region);
  } else if (sums != nullptr) {
    copy_block(output(frame, region.row, region.column, 0).data, {prototype_.row_stride, 1},
               sums->data, {sums->row_stride, 1}, region.rows, region.columns, element_size_);
  }
}

}  // namespace ferrule::cpu
