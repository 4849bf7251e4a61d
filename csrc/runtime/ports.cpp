#include "runtime/ports.h"

#include <algorithm>

namespace ferrule {
namespace {

std::string text_of(const Shape& shape) {
  std::string text;
  for (const Dimension& axis : shape) {
    text.append(text.empty() ? "" : ", ");
    text.append(axis.size == Dimension::kNone ? axis.name : std::to_string(axis.size));
  }
  return std::string("(").append(text).append(")");
}

const Shape& shape_of_rank(const Port& port, size_t rank) {
  if (port.shapes.size() == 1) return port.shapes[0];
  for (const Shape& shape : port.shapes) {
    if (shape.size() == rank) return shape;
  }
  throw RunError("input " + port.label + " declares no rank, and the model was not compiled for " +
                 "rank " + std::to_string(rank) + "; give it a shape of that rank in `shapes`");
}

}  // namespace

void Sizes::set(const Port& port, std::span<const int64_t> shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int symbol = port.shapes[0][axis].symbol;
    if (symbol != Dimension::kNone) values_[symbol] = shape[axis], setters_[symbol] = &port;
  }
}

void Sizes::match(std::span<const Port> ports, const Data& inputs) {
  if (inputs.size() != ports.size()) throw std::logic_error("expected a value for each input");
  for (size_t i = 0; i < ports.size(); ++i) match(ports[i], inputs[i]);
}

void Sizes::match(const Port& port, const Datum& input) {
  if (const auto* sequence = std::get_if<std::shared_ptr<Sequence>>(&input)) {
    for (const Datum& item : (*sequence)->items) match(port, item);
  } else {
    const Dims& shape = as_tensor(input).shape;
    match(port, shape_of_rank(port, shape.size()), shape);
  }
}

void Sizes::match(const Port& port, const Shape& wanted, const Dims& shape) {
  const auto mismatch = [&](const std::string& reason) {
    return RunError("input " + port.label + " has shape " + shape_text(shape) + ", but " + reason);
  };
  const auto allows = [](const Dimension& axis, int64_t size) {
    return axis.size == Dimension::kNone ? size >= 0 : size == axis.size;
  };
  if (!std::ranges::equal(wanted, shape, allows))
    throw mismatch("the model takes " + text_of(wanted) + ".");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int symbol = wanted[axis].symbol;
    if (symbol == Dimension::kNone) continue;
    if (setters_[symbol] == nullptr) values_[symbol] = shape[axis], setters_[symbol] = &port;
    if (values_[symbol] == shape[axis]) continue;
    throw mismatch(setters_[symbol]->label + " set " + wanted[axis].name + " = " +
                   std::to_string(values_[symbol]) + ".\n" + wanted[axis].advice);
  }
}

}  // namespace ferrule
