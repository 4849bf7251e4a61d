#pragma once

#include <cstdint>
#include <string_view>

namespace ferrule {

// Element types. One narrower than a byte takes a whole byte, and sits in its low bits.
// A string is an int64 handle into a table that the caller keeps.
enum class DType : uint8_t {
  kBool,
  kInt2,
  kInt4,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt2,
  kUInt4,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat4E2M1,
  kFloat6E2M3,
  kFloat6E3M2,
  kFloat8E4M3,
  kFloat8E4M3UZ,
  kFloat8E5M2,
  kFloat8E5M2UZ,
  kFloat8E8M0,
  kBFloat16,
  kFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kString,
};

int64_t size_of(DType dtype);

// The names are those of the file format, such as "float32", "bfloat16" and "string".
std::string_view name_of(DType dtype);
DType dtype_named(std::string_view name);

}  // namespace ferrule
