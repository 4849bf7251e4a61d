#pragma once

#include "bundle/format.h"

namespace ferrule::bundle {

using Sink = FunctionRef<void(std::span<const std::byte>)>;

// Writes a file from front to back. The programs are for the CPU, and have no host call. The one
// for CPUs with bfloat16 is null if it would be the same.
void write_program(Sink sink, bool allows_quick_methods, const Description& without_bfloat16,
                   const Description* with_bfloat16);

}  // namespace ferrule::bundle
