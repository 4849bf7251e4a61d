// The IR's elementwise functions, casts among them, as plain loops for every type.
#pragma once

#include <string>

#include "cpu/micro/routines.h"
#include "runtime/dtype.h"

namespace ferrule::cpu {

// The loop for `function` on operands of `dtype`; for "where", the type of its choices.
ElementLoop function_loop(const std::string& function, DType dtype);

// A narrow float converts only to and from float32, and float16 from float64 too. A sub-byte
// integer converts only to and from int32.
ElementLoop cast_loop(DType from, DType to);

}  // namespace ferrule::cpu
