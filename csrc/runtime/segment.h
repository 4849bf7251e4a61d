// A stretch of kernel calls whose every size follows from symbols that are bound when it starts.
// It is plain data, which says nothing of any one CPU.
#pragma once

#include <memory>
#include <vector>

#include "runtime/datum.h"
#include "runtime/expression.h"
#include "runtime/kernel.h"

namespace ferrule {

struct Buffer {
  enum class Kind : uint8_t {
    kConstant,   // `constant`
    kArgument,   // the step's next input
    kResult,     // the step's next output
    kTemporary,  // in the arena, from the first call that names it to the last
  };

  Kind kind;
  DType dtype;
  std::vector<Slot> shape;
  std::shared_ptr<Tensor> constant;
};

struct View {
  int buffer;
  DType dtype;
  Slot offset;  // in elements, like the strides
  std::vector<Slot> shape, strides;
};

struct Call {
  std::string kernel;
  std::shared_ptr<const Attributes> attributes;
  int results;  // how many of the operands, from the first, it writes
  std::vector<View> operands;
  std::vector<Slot> parameters;
  int site;

  // This is how a kernel updates a value in place. The call copies all of an argument, which no
  // later call names, into a new buffer, which later calls change. If nothing else holds the
  // argument in a run, the new buffer takes over its memory, and the call is skipped.
  bool takes_over = false;
};

// Something that the compiler could not prove about sizes.
struct Check {
  Slot condition;
  std::vector<Slot> shown;
  int site;
};

struct Segment {
  std::vector<int> symbols;
  std::vector<SizeInstruction> code;
  std::vector<Check> checks;
  std::vector<Buffer> buffers;
  std::vector<Call> calls;
};

}  // namespace ferrule
