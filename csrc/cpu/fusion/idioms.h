// Choosing the loops of an elementwise program, each for as many of its functions as can be.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cpu/micro/routines.h"

namespace ferrule::cpu {

struct Instruction {
  std::string
      function;  // a cast is named for its result's type; empty if a later one does its work
  std::vector<int> arguments;
  ElementLoop loop = nullptr;
};

// Gives a loop to the last instruction of each idiom that it finds, and empties the others.
// `dtypes` are those of the values: the operands, and then each instruction's result.
void match_idioms(const Routines& routines, std::span<Instruction> instructions,
                  std::span<const DType> dtypes);

}  // namespace ferrule::cpu
