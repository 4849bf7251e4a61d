#include "runtime/dtype.h"

#include <iterator>
#include <stdexcept>
#include <string>

namespace ferrule {
namespace {

struct Description {
  std::string_view name;
  int64_t size;
};

// In the order of the enumeration.
constexpr Description kDescriptions[] = {
    {"bool", 1},           {"int2", 1},
    {"int4", 1},           {"int8", 1},
    {"int16", 2},          {"int32", 4},
    {"int64", 8},          {"uint2", 1},
    {"uint4", 1},          {"uint8", 1},
    {"uint16", 2},         {"uint32", 4},
    {"uint64", 8},         {"float4_e2m1fn", 1},
    {"float6_e2m3fn", 1},  {"float6_e3m2fn", 1},
    {"float8_e4m3fn", 1},  {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},    {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1}, {"bfloat16", 2},
    {"float16", 2},        {"float32", 4},
    {"float64", 8},        {"complex64", 8},
    {"complex128", 16},    {"string", 8},
};
static_assert(std::size(kDescriptions) == static_cast<size_t>(DType::kString) + 1);

}  // namespace

int64_t size_of(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].size; }

std::string_view name_of(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].name; }

DType dtype_named(std::string_view name) {
  for (size_t index = 0; index < std::size(kDescriptions); ++index) {
    if (kDescriptions[index].name == name) return static_cast<DType>(index);
  }
  throw std::invalid_argument("no element type is called " + std::string(name));
}

}  // namespace ferrule
