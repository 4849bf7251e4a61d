// A compiled model: a tree of blocks of steps, over numbered registers and symbols.
#pragma once

#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/planner.h"

namespace ferrule {

struct Block;

// Binds symbols to sizes of its one input, as pairs of a symbol and an axis.
struct BindShape {
  std::vector<std::pair<int, int>> bindings;
};

// Binds symbols to the elements of its one int64 input. Unless they are signed, they are sizes.
struct BindElements {
  std::vector<int> symbols;
  bool is_signed;
};

// Its one input is the condition; the blocks have no parameters.
struct Branch {
  std::shared_ptr<Block> if_true, if_false;
};

// Its inputs and the body's results are a condition and then the carried values.
struct Loop {
  std::shared_ptr<Block> body;
};

// Inputs and results are those of the IR's sequence ops. Joining takes one more input: the tensor
// that an empty sequence gives.
struct SequenceAction {
  enum class Kind : uint8_t {
    kMake,
    kLength,
    kAt,
    kInsert,
    kErase,
    kConcat,
    kStack,
    kRank,
    kAsRank
  };

  Kind kind;  // the last two take a tensor whose rank the program does not fix
  int axis;   // for kAsRank, the rank
};

// Work that only the caller can do, known to it by this number.
struct HostCall {
  int index;
};

struct Step {
  using Action = std::variant<std::shared_ptr<PlannedSegment>, BindShape, BindElements, Branch,
                              Loop, SequenceAction, HostCall>;

  Action action;
  std::vector<int> inputs, outputs;
  // Registers that are cleared once its inputs are read, so that it is their values' one holder,
  // and again once its outputs are written. So no region of the step may read them.
  std::vector<int> expiring;
  int site;
};

struct Block {
  std::vector<int> parameters;
  std::vector<Step> steps;
  std::vector<int> results;
  std::vector<int> expiring;  // its own registers that are still held at its end
};

struct Program {
  int registers, symbols;
  bool draws;  // whether it has a random op
  std::shared_ptr<Block> body;
};

}  // namespace ferrule
