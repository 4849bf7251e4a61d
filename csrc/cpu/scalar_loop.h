// Makes an ElementLoop of a function on scalars.
#pragma once

#include <utility>

#include "cpu/routines.h"

namespace ferrule::cpu {

template <class T>
struct StripRow {
  StripRow(const Strip& strip, int64_t row)
      : data(reinterpret_cast<T*>(strip.data) + row * strip.row_stride), mask(-strip.step) {}

  T& operator[](int64_t column) const { return data[column & mask]; }

  T* data;
  int64_t mask;  // 0 for a repeated element
};

// `Function` is the type of a lambda without captures.
template <class Function, class Result, class... Operands>
void scalar_loop(const Strip* strips, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    Result* result = StripRow<Result>(strips[0], row).data;
    const auto apply = [&](const StripRow<Operands>... operands) {
      for (int64_t column = 0; column < columns; ++column)
        result[column] = static_cast<Result>(Function{}(operands[column]...));
    };
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      apply(StripRow<Operands>(strips[1 + kIndex], row)...);
    }(std::index_sequence_for<Operands...>{});
  }
}

template <class Result, class... Operands, class Function>
ElementLoop loop_of(Function) {
  return scalar_loop<Function, Result, Operands...>;
}

}  // namespace ferrule::cpu
