#include "runtime/expression.h"

#include <algorithm>

#include "platform/compiler.h"

namespace ferrule {
namespace {

// A size that is read from data may be any int64, and sums and products of those must be exact: if
// they saturated, a term that should outweigh another would cancel it.
using platform::Int128;

Int128 exact_add(Int128 a, Int128 b) {
  Int128 sum;
  if (platform::add_overflows(a, b, sum)) throw RunError("a size overflows");
  return sum;
}

Int128 exact_multiply(Int128 a, Int128 b) {
  Int128 product;
  if (platform::multiply_overflows(a, b, product)) throw RunError("a size overflows");
  return product;
}

Int128 floor_mod(Int128 a, Int128 b) {
  if (b == 0 || b == -1) return 0;
  const Int128 remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

Int128 floor_div(Int128 a, Int128 b) {
  if (b == 0 || b == -1) return exact_multiply(a, b);
  return a / b - (floor_mod(a, b) != a % b);
}

Int128 evaluate(const SizeInstruction& instruction, const std::vector<Int128>& slots,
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
  platform::unreachable();
}

}  // namespace

Dims evaluate(std::span<const SizeInstruction> code, std::span<const int64_t> symbols) {
  std::vector<Int128> slots;
  slots.reserve(code.size());
  for (const SizeInstruction& instruction : code)
    slots.push_back(evaluate(instruction, slots, symbols));
  using Limits = std::numeric_limits<int64_t>;
  Dims values(slots.size());
  std::ranges::transform(slots, values.begin(), [](Int128 value) {
    return static_cast<int64_t>(std::clamp<Int128>(value, Limits::min(), Limits::max()));
  });
  return values;
}

}  // namespace ferrule
