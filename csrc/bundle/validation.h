// That each number which stands for a part of a program names one. A kernel checks those attributes
// that it uses as it is loaded. Nothing checks that its operands suit it, which it takes on trust.
#pragma once

#include "bundle/format.h"

namespace ferrule::bundle {

// Throws std::runtime_error, which calls the file damaged, unless the condition holds.
void require(bool condition, const char* otherwise);

// Before its kernels are loaded.
void validate(const Segment& segment);

// The rest, once each of its segments has passed.
void validate(const Description& description);

}  // namespace ferrule::bundle
