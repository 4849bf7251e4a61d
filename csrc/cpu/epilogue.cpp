#include "cpu/epilogue.h"

namespace ferrule::cpu {
namespace {

constexpr size_t kFirstOperand = 3;

}  // namespace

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
  const Nest rows(result, 0, result.rank() - 1);
  if (rows.innermost().size != rows.count())
    throw std::logic_error("a result's rows are not evenly spaced");
  const int64_t row_stride = rows.count() > 1 ? rows.innermost().strides[0] : result.shape.back();
  planned.prototype_ = {nullptr, row_stride, 0, nullptr, nullptr, clamps_, low_, high_};
  planned.has_bias_ = has_bias_;
  planned.has_addend_ = has_addend_;
  if (!program_->empty()) {
    std::vector<Layout> operands = {result};
    operands.insert(operands.end(),
                    signature.operands.begin() + kFirstOperand + has_bias_ + has_addend_,
                    signature.operands.end());
    planned.loop_.emplace(program_, operands, true);
  }
  return planned;
}

Output Epilogue::Planned::output(const Frame& frame, int64_t row, int64_t column,
                                 int64_t columns) const {
  Output output = prototype_;
  const int64_t offset = row * output.row_stride + column;
  output.data = frame.operand<float>(0) + offset;
  output.columns = columns;
  if (has_bias_) output.bias = frame.operand<float>(kFirstOperand) + column;
  if (has_addend_) output.addend = frame.operand<float>(kFirstOperand + has_bias_) + offset;
  return output;
}

void Epilogue::Planned::finish(const Frame& frame, std::byte* scratch,
                               FusedLoop::Region region) const {
  if (!loop_) return;
  std::array<std::byte*, Nest::kMaxOperands> operands = {frame.data[0]};
  std::ranges::copy(frame.data.subspan(kFirstOperand + has_bias_ + has_addend_),
                    operands.begin() + 1);
  loop_->run(operands, scratch, region);
}

}  // namespace ferrule::cpu
