// The routines and microkernels that were built, and which of them a model may use.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cpu/micro/routines.h"

namespace ferrule::cpu {

// The names of the instruction sets that this CPU has, from the plainest up.
std::vector<std::string> instruction_sets();

class Catalog {
 public:
  // What runs on this CPU and needs nothing beyond the named instruction set, or anything if that
  // is empty. Tests may `pretend` that the CPU has features which only affect speed.
  explicit Catalog(std::string_view instruction_set, platform::Features pretend = 0);

  const Routines& routines() const;

  // The quickest for a type of left matrix that `accepts`, or null.
  const Microkernel* find(DType left,
                          const std::function<bool(const Microkernel&)>& accepts = {}) const;

 private:
  platform::Features features_;
};

}  // namespace ferrule::cpu
