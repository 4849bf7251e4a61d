#pragma once

#include <string_view>
#include <vector>

#include "cpu/routines.h"

namespace ferrule::cpu {

// The routines that were built and that this CPU can run, the plainest first.
const std::vector<const Routines*>& available_routines();

// Throws std::invalid_argument unless they are available.
const Routines& routines_named(std::string_view name);

// Whether the CPU adds vectors in other units than it multiplies them, and paired products are
// known to be quicker for that.
bool has_spare_adders();

// Whether the CPU has AMX for both bytes and bfloat16, with the AVX-512 routines.
bool has_amx();

// Whether it has, and the system lets this process use it. Linux must be asked. Its consent holds
// for every thread and for forked children, and raises the least size of a signal stack. So it
// refuses if some thread has a smaller one, and should be asked only when a model has a use for it.
bool enable_amx();

}  // namespace ferrule::cpu
