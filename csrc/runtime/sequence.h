#pragma once

#include "runtime/program.h"

namespace ferrule {

// A sequence that nothing else holds is changed in place, so appending in a loop takes linear time.
Datum apply(const SequenceAction& action, Data inputs, Queue& queue);

}  // namespace ferrule
