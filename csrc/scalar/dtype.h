#pragma once

namespace ferrule {

// Element types. One narrower than a byte takes a whole byte, and sits in its low bits.
// A string is an int64 handle into a table that the caller keeps.
enum class DType : unsigned char {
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

}  // namespace ferrule
