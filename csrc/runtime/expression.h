// The compiler's symbolic sizes, as straight-line code.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/sizes.h"

namespace ferrule {

// The index of an instruction, and so of its value.
using Slot = int32_t;

enum class SizeOp : uint8_t {
  kConstant,  // the number a
  kSymbol,    // the a-th symbol that the segment reads
  kAdd,
  kMultiply,
  kFloorDiv,  // 0 if b is
  kMod,       // with the sign of b; 0 if b is
  kMin,
  kMax,
  kBroadcast,  // a == 1 ? b : a
  kSelect,     // a > 0 ? b : c
};

// Unless its op says otherwise, a, b and c are the slots of earlier instructions.
struct SizeInstruction {
  SizeOp op;
  int64_t a, b, c;
};

// The value of every instruction, computed exactly and then clamped to int64. Throws RunError if
// one needs over 128 bits.
Dims evaluate(std::span<const SizeInstruction> code, std::span<const int64_t> symbols);

}  // namespace ferrule
