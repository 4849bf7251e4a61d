#include "cpu/fusion/epilogue.h"

#include "cpu/tensor/block_copy.h"

namespace ferrule::cpu {

Epilogue::Epilogue(const Routines& routines, const Attributes& attributes)
    : program_(std::make_shared<FusedProgram>(routines, attributes)),
      has_bias_(attributes.flag("has_bias")),
      has_addend_(attributes.flag("has_addend")),
      has_slopes_(attributes.flag("has_slopes")),
      clamps_(attributes.flag("clamps")),
      low_(static_cast<float>(attributes.get<double>("low"))),
      high_(static_cast<float>(attributes.get<double>("high"))) {
  if (!attributes.has("gate_scale")) return;
  const auto number = [&](const std::string& name) {
    return static_cast<float>(attributes.get<double>("gate_" + name));
  };
  gate_ = {number("slope"), number("offset"), number("low"),
           number("high"),  number("scale"),  attributes.flag("gate_divides")};
}

Epilogue::Planned Epilogue::plan(const Signature& signature) const {
  const Layout& result = signature.operands[0];
  Planned planned;
  const int64_t row_stride = row_stride_of(result);
  planned.first_ = first_operand(signature);
  const DType addend =
      has_addend_ ? signature.operands[planned.first_ + has_bias_].dtype : DType::kFloat32;
  planned.prototype_ = {.data = nullptr,
                        .row_stride = row_stride,
                        .columns = 0,
                        .addend_stride = row_stride,
                        .clamps = clamps_,
                        .low = low_,
                        .high = high_,
                        .rounds = result.dtype == DType::kBFloat16,
                        .addend_is_rounded = addend == DType::kBFloat16};
  planned.element_size_ = size_of(result.dtype), planned.addend_size_ = size_of(addend);
  planned.has_program_ = !program_->empty();
  planned.has_bias_ = has_bias_;
  planned.has_addend_ = has_addend_;
  planned.has_slopes_ = has_slopes_;
  planned.gate_ = gate_;
  const auto others = std::span(signature.operands).last(program_->operands() - 1);
  if (planned.has_program_ || planned.rounds()) {
    std::vector<Layout> operands = {result};
    operands.insert(operands.end(), others.begin(), others.end());
    planned.loop_.emplace(program_, operands, true);
  }
  return planned;
}

Output Epilogue::Planned::output(const Frame& frame, int64_t row, int64_t column,
                                 int64_t columns) const {
  Output output = prototype_;
  const int64_t offset = row * output.row_stride + column;
  output.data = frame.data[0] + offset * element_size_;
  output.columns = columns;
  if (has_bias_) output.bias = frame.data[first_] + column * sizeof(float);
  if (has_addend_) output.addend = frame.data[first_ + has_bias_] + offset * addend_size_;
  if (has_slopes_) output.slopes = frame.operand<float>(first_ + has_bias_ + has_addend_) + column;
  if (gate_) output.gate = &*gate_;
  return output;
}

void Epilogue::Planned::finish(const Frame& frame, std::byte* scratch, Region region,
                               const Strip* sums) const {
  if (has_program_ || (rounds() && sums != nullptr)) {
    loop_->run(
        {frame.data[0], frame.data.subspan(first_ + has_bias_ + has_addend_ + has_slopes_), sums},
        scratch, region);
  } else if (sums != nullptr) {
    copy_block(output(frame, region.row, region.column, 0).data, {prototype_.row_stride, 1},
               sums->data, {sums->row_stride, 1}, region.rows, region.columns, element_size_);
  }
}

}  // namespace ferrule::cpu
