#include "runtime/expression.h"

#include <algorithm>

namespace ferrule {
namespace {

// A size that is read from data may be any int64, and sums and products of those must be exact: if
// they saturated, a term that should outweigh another would cancel it.
__extension__ using Wide = __int128;

Wide exact_add(Wide a, Wide b) {
  Wide sum;
  if (__builtin_add_overflow(a, b, &sum)) throw RunError("a size overflows");
  return sum;
}

Wide exact_multiply(Wide a, Wide b) {
  Wide product;
  if (__builtin_mul_overflow(a, b, &product)) throw RunError("a size overflows");
  return product;
}

Wide floor_mod(Wide a, Wide b) {
  if (b == 0 || b == -1) return 0;
  const Wide remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

Wide floor_div(Wide a, Wide b) {
  if (b == 0 || b == -1) return exact_multiply(a, b);
  return a / b - (floor_mod(a, b) != a % b);
}

Wide evaluate(const SizeInstruction& instruction, const std::vector<Wide>& slots,
              std::span<const int64_t> symbols) {
  const auto [op, a, b, c] = instruction;
  switch (op) {
    case SizeOp::kConstant:
      return a;
    case SizeOp::kSymbol:
      return symbols[a];
    case SizeOp::kAdd:
      return exact_add(slots[a], slots[b]);
    case SizeOp::kMultiply:
      return exact_multiply(slots[a], slots[b]);
    case SizeOp::kFloorDiv:
      return floor_div(slots[a], slots[b]);
    case SizeOp::kMod:
      return floor_mod(slots[a], slots[b]);
    case SizeOp::kMin:
      return std::min(slots[a], slots[b]);
    case SizeOp::kMax:
      return std::max(slots[a], slots[b]);
    case SizeOp::kBroadcast:
      return slots[a] == 1 ? slots[b] : slots[a];
    case SizeOp::kSelect:
      return slots[a] > 0 ? slots[b] : slots[c];
  }
  __builtin_unreachable();
}

}  // namespace

Dims evaluate(std::span<const SizeInstruction> code, std::span<const int64_t> symbols) {
  std::vector<Wide> slots;
  slots.reserve(code.size());
  for (const SizeInstruction& instruction : code)
    slots.push_back(evaluate(instruction, slots, symbols));
  using Limits = std::numeric_limits<int64_t>;
  Dims values(slots.size());
  std::ranges::transform(slots, values.begin(), [](Wide value) {
    return static_cast<int64_t>(std::clamp<Wide>(value, Limits::min(), Limits::max()));
  });
  return values;
}

}  // namespace ferrule
