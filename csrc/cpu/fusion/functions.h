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

// The same, in vectors where the routines have a loop for it.
ElementLoop cast_loop(const Routines& routines, DType from, DType to);

// Runs a cast's loop on dense rows, whose strides count elements.
inline void convert_block(ElementLoop cast, void* target, int64_t target_stride, const void* source,
                          int64_t source_stride, int64_t rows, int64_t columns) {
  const Strip strips[] = {{static_cast<std::byte*>(target), target_stride, 1},
                          {static_cast<std::byte*>(const_cast<void*>(source)), source_stride, 1}};
  cast(strips, rows, columns);
}

}  // namespace ferrule::cpu
