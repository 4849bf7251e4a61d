#pragma once

#include <cstdint>
#include <string_view>

#include "scalar/dtype.h"

namespace ferrule {

int64_t size_of(DType dtype);

// The names are those of the file format, such as "float32", "bfloat16" and "string".
std::string_view name_of(DType dtype);
DType dtype_named(std::string_view name);

}  // namespace ferrule
