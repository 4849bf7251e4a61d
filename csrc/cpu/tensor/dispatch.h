// From an element type that is known at run time to a C++ type.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "runtime/dtype.h"

namespace ferrule::cpu {

// Calls `body(T{})`. A boolean is a uint8_t that is 0 or 1, and a string's handle an int64_t.
template <class Body>
decltype(auto) with_native_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::kInt8:
      return body(int8_t{});
    case DType::kInt16:
      return body(int16_t{});
    case DType::kInt32:
      return body(int32_t{});
    case DType::kInt64:
    case DType::kString:
      return body(int64_t{});
    case DType::kBool:
    case DType::kUInt8:
      return body(uint8_t{});
    case DType::kUInt16:
      return body(uint16_t{});
    case DType::kUInt32:
      return body(uint32_t{});
    case DType::kUInt64:
      return body(uint64_t{});
    case DType::kFloat32:
      return body(float{});
    case DType::kFloat64:
      return body(double{});
    default:
      throw std::logic_error("there is no arithmetic on " + std::string(name_of(dtype)));
  }
}

// An element that is only moved, whatever its type.
template <int kSize>
struct [[gnu::may_alias]] Opaque {
  unsigned char bytes[kSize];
};

// Calls `body(Opaque<size>{})`.
template <class Body>
decltype(auto) with_element_size(int64_t size, Body&& body) {
  switch (size) {
    case 1:
      return body(Opaque<1>{});
    case 2:
      return body(Opaque<2>{});
    case 4:
      return body(Opaque<4>{});
    case 8:
      return body(Opaque<8>{});
    case 16:
      return body(Opaque<16>{});
    default:
      throw std::logic_error("no element has " + std::to_string(size) + " bytes");
  }
}

}  // namespace ferrule::cpu
