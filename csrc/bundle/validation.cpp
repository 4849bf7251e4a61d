#include "bundle/validation.h"

#include <algorithm>

namespace ferrule::bundle {
namespace {

void require_index(int64_t index, size_t count) {
  require(index >= 0 && static_cast<size_t>(index) < count, "it names a part that it lacks");
}

void require_indices(std::span<const int> indices, size_t count) {
  for (const int index : indices) require_index(index, count);
}

void validate_code(std::span<const SizeInstruction> code, size_t symbols) {
  for (size_t slot = 0; slot < code.size(); ++slot) {
    const auto [op, a, b, c] = code[slot];
    if (op == SizeOp::kConstant) continue;
    require_index(a, op == SizeOp::kSymbol ? symbols : slot);
    if (op != SizeOp::kSymbol) require_index(b, slot);
    if (op == SizeOp::kSelect) require_index(c, slot);
  }
}

void validate_call(const Call& call, const Segment& segment) {
  const size_t slots = segment.code.size();
  require_index(int64_t{call.results} - 1, call.operands.size());
  require_indices(call.parameters, slots);
  for (const View& view : call.operands) {
    require_index(view.buffer, segment.buffers.size());
    require_index(view.offset, slots);
    require_indices(view.shape, slots);
    require_indices(view.strides, slots);
    require(view.shape.size() == view.strides.size(), "a view lacks a stride for each axis");
  }
}

class BlockValidator {
 public:
  explicit BlockValidator(const Program& program)
      : registers_(std::max(program.registers, 0)), symbols_(std::max(program.symbols, 0)) {}

  void check(const Block& block) const {
    for (const auto* registers : {&block.parameters, &block.results, &block.expiring})
      require_indices(*registers, registers_);
    for (const Step& step : block.steps) {
      for (const auto* registers : {&step.inputs, &step.outputs, &step.expiring})
        require_indices(*registers, registers_);
      std::visit([this](const auto& action) { this->check(action); }, step.action);
    }
  }

 private:
  void check(const std::shared_ptr<PlannedSegment>& planned) const {
    require_indices(planned->segment().symbols, symbols_);
  }
  void check(const BindShape& action) const {
    for (const auto& binding : action.bindings) require_index(binding.first, symbols_);
  }
  void check(const BindElements& action) const { require_indices(action.symbols, symbols_); }
  void check(const Branch& action) const { check(*action.if_true), check(*action.if_false); }
  void check(const Loop& action) const { check(*action.body); }
  void check(const SequenceAction&) const {}
  void check(const HostCall&) const { require(false, "it has a step that needs Python"); }

  size_t registers_, symbols_;
};

void validate_port(const Port& port, size_t symbols) {
  require(!port.shapes.empty() && port.dtype != DType::kString, "a port is no tensor of numbers");
  for (const Shape& shape : port.shapes) {
    for (const Dimension& axis : shape) {
      if (axis.symbol != Dimension::kNone) require_index(axis.symbol, symbols);
    }
  }
}

void validate_first_sizes(const FirstSizes& sizes) {
  require(sizes.known >= 0, "it has a negative number of sizes");
  validate_code(sizes.code, sizes.symbols());
  for (const SizeRule& rule : sizes.rules) {
    require_index(rule.next, sizes.code.size());
    require_indices(rule.conditions, sizes.code.size());
    require_indices(rule.related, sizes.known);
  }
}

void validate_state(const Interface& interface) {
  for (const State& state : interface.states) {
    require(state.port.shapes.size() == 1, "a state has no one rank");
    const Shape& shape = state.port.shapes[0];
    require(!state.first || state.first->shape.size() == shape.size(), "a state has two ranks");
    for (const Dimension& axis : shape) {
      if (axis.size == Dimension::kNone || axis.symbol != Dimension::kNone)
        require_index(axis.symbol, interface.first_sizes.symbols());
    }
  }
  for (const StateGroup& group : interface.groups) {
    require(!group.states.empty(), "a group has no state");
    require_indices(group.states, interface.states.size());
    if (group.update == StateGroup::Update::kAppend)
      require_index(group.axis, interface.states[group.states[0]].port.shapes[0].size());
  }
}

}  // namespace

void require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error(std::string("it is damaged: ") + otherwise);
}

void validate(const Segment& segment) {
  const size_t slots = segment.code.size();
  validate_code(segment.code, segment.symbols.size());
  for (const Check& check : segment.checks) {
    require_index(check.condition, slots);
    require_indices(check.shown, slots);
  }
  for (const Buffer& buffer : segment.buffers) {
    require_indices(buffer.shape, slots);
    require((buffer.kind == Buffer::Kind::kConstant) == (buffer.constant != nullptr),
            "a constant is missing or out of place");
  }
  for (const Call& call : segment.calls) validate_call(call, segment);
}

void validate(const Description& description) {
  const Interface& interface = description.interface;
  validate_first_sizes(interface.first_sizes);
  for (const auto* ports : {&interface.inputs, &interface.outputs}) {
    for (const Port& port : *ports) validate_port(port, interface.first_sizes.symbols());
  }
  validate_state(interface);
  BlockValidator(description.program).check(*description.program.body);
}

}  // namespace ferrule::bundle
