#pragma once

#include <string_view>
#include <vector>

#include "cpu/routines.h"

namespace ferrule::cpu {

// The routines that were built and that this CPU can run, the plainest first.
const std::vector<const Routines*>& available_routines();

// Throws std::invalid_argument unless they are available.
const Routines& routines_named(std::string_view name);

}  // namespace ferrule::cpu
