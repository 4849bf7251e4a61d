// The ways in which a reduction or a scatter combines elements.
#pragma once

#include <stdexcept>
#include <string_view>

#include "cpu/micro/routines.h"
#include "scalar/arithmetic.h"

namespace ferrule::cpu {

inline Reduction reduction_named(std::string_view name) {
  if (name == "sum" || name == "add") return Reduction::kSum;
  if (name == "prod" || name == "multiply") return Reduction::kProduct;
  if (name == "min" || name == "minimum") return Reduction::kMin;
  if (name == "max" || name == "maximum") return Reduction::kMax;
  throw std::invalid_argument("unknown reduction");
}

template <class T>
T identity_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum:
      return 0;
    case Reduction::kProduct:
      return 1;
    case Reduction::kMin:
      return scalar::highest<T>();
    default:
      return scalar::lowest<T>();
  }
}

// Calls `body(combine)` with a function object for the reduction, so that its loops inline it.
template <class T, class Body>
void with_combiner(Reduction reduction, Body&& body) {
  switch (reduction) {
    case Reduction::kSum:
      return body([](T a, T b) { return scalar::add(a, b); });
    case Reduction::kProduct:
      return body([](T a, T b) { return scalar::multiply(a, b); });
    case Reduction::kMin:
      return body([](T a, T b) { return scalar::minimum(a, b); });
    case Reduction::kMax:
      return body([](T a, T b) { return scalar::maximum(a, b); });
  }
}

}  // namespace ferrule::cpu
