#include "runtime/sequence.h"

#include <string>

namespace ferrule {
namespace {

using Kind = SequenceAction::Kind;

int64_t position_in(const Data& items, int64_t at, bool may_be_past_end) {
  const int64_t length = std::ssize(items);
  if (at < -length || at >= length + may_be_past_end) {
    throw RunError("position " + std::to_string(at) + " is out of range for a sequence of " +
                   std::to_string(length) + " items");
  }
  return at < 0 ? at + length : at;
}

Datum join(const Data& items, int axis, bool stack, Queue& queue) {
  const auto shape_of = [&](const Datum& item) {
    Dims shape = as_tensor(item).shape;
    if (stack) shape.insert(shape.begin() + axis, 1);
    return shape;
  };
  Dims shape = shape_of(items[0]);
  shape[axis] = 0;
  for (const Datum& item : items) {
    Dims grown = shape_of(item);
    shape[axis] = grown[axis] = saturating_add(shape[axis], grown[axis]);
    if (grown != shape) {
      throw RunError("cannot join the shapes " + shape_text(as_tensor(items[0]).shape) + " and " +
                     shape_text(as_tensor(item).shape));
    }
  }
  const TensorPointer result = queue.make_tensor(as_tensor(items[0]).dtype, shape);
  const int64_t rows = product(std::span(shape).first(axis));
  std::byte* target = result->memory.get();
  for (const Datum& item : items) {
    if (as_tensor(item).bytes() == 0) continue;
    const TensorPointer part = queue.resident(std::get<TensorPointer>(item));
    const int64_t bytes = part->bytes() / rows;
    queue.copy_rows({target, result->bytes() / rows}, {part->memory.get(), bytes}, bytes, rows);
    target += bytes;
  }
  return result;
}

Datum scalar_of(int64_t number) {
  const auto tensor = make_host_tensor(DType::kInt64, {});
  *reinterpret_cast<int64_t*>(tensor->memory.get()) = number;
  return tensor;
}

Datum as_rank(Datum tensor, int rank) {
  if (const int64_t actual = std::ssize(as_tensor(tensor).shape); actual != rank) {
    throw RunError("expected a tensor of rank " + std::to_string(rank) + ", not " +
                   std::to_string(actual));
  }
  return tensor;
}

}  // namespace

Datum apply(const SequenceAction& action, Data inputs, Queue& queue) {
  if (action.kind == Kind::kMake) return std::make_shared<Sequence>(Sequence{std::move(inputs)});
  if (action.kind == Kind::kRank) return scalar_of(std::ssize(as_tensor(inputs[0]).shape));
  if (action.kind == Kind::kAsRank) return as_rank(std::move(inputs[0]), action.axis);
  auto sequence = std::get<std::shared_ptr<Sequence>>(std::move(inputs[0]));
  const bool changes = action.kind == Kind::kInsert || action.kind == Kind::kErase;
  if (changes && sequence.use_count() > 1) sequence = std::make_shared<Sequence>(*sequence);
  Data& items = sequence->items;
  const auto position = [&](const Datum& at, bool may_be_past_end) {
    const TensorPointer number = queue.readable(std::get<TensorPointer>(at));
    return position_in(items, *number->data<int64_t>(), may_be_past_end);
  };
  switch (action.kind) {
    case Kind::kLength:
      return scalar_of(std::ssize(items));
    case Kind::kAt:
      return items[position(inputs[1], false)];
    case Kind::kInsert: {
      const int64_t at = inputs.size() > 2 ? position(inputs[2], true) : std::ssize(items);
      items.insert(items.begin() + at, std::move(inputs[1]));
      return sequence;
    }
    case Kind::kErase:
      items.erase(items.begin() + position(inputs[1], false));
      return sequence;
    default:
      return items.empty() ? inputs[1]
                           : join(items, action.axis, action.kind == Kind::kStack, queue);
  }
}

}  // namespace ferrule
