// Choosing the integer routines for this CPU.
#pragma once

#include <string_view>
#include <vector>

#include "cpu/integer/routines.h"

namespace ferrule::cpu {

const Loops& loops_for(const Routines& routines);

// The multipliers that were built and that this CPU has the instructions for, the plainest first.
const std::vector<const Multiplier*>& available_multipliers();

// Throws std::invalid_argument unless it is available and the system allows it.
const Multiplier& multiplier_named(std::string_view name);

}  // namespace ferrule::cpu
