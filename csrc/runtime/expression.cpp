#include "runtime/expression.h"

#include <algorithm>

namespace ferrule {
namespace {

int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return saturating_multiply(a, b);
  return a / b - (floor_mod(a, b) != a % b);
}

int64_t evaluate(const SizeInstruction& instruction, const Dims& slots,
                 std::span<const int64_t> symbols) {
  const auto [op, a, b, c] = instruction;
  switch (op) {
    case SizeOp::kConstant:
      return a;
    case SizeOp::kSymbol:
      return symbols[a];
    case SizeOp::kAdd:
      return saturating_add(slots[a], slots[b]);
    case SizeOp::kMultiply:
      return saturating_multiply(slots[a], slots[b]);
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
  Dims slots;
  slots.reserve(code.size());
  for (const SizeInstruction& instruction : code)
    slots.push_back(evaluate(instruction, slots, symbols));
  return slots;
}

}  // namespace ferrule
