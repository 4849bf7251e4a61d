// Runs of float32 functions that are common enough to have one loop, which rounds as they would.
#pragma once

#include <string>
#include <vector>

#include "runtime/dtype.h"

namespace ferrule::cpu {

constexpr int kMostArguments = 5;

// An instruction of a FusedProgram.
struct Application {
  std::string function;  // empty if a later one does its work
  std::vector<int> arguments;
};

// `dtypes` are those of the values: the operands, and then each application's result.
void join_idioms(std::vector<Application>& applications, const std::vector<DType>& dtypes);

}  // namespace ferrule::cpu
