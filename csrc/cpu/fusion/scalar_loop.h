// Makes an ElementLoop of a function on scalars.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/micro/routines.h"

namespace ferrule::cpu {

constexpr int64_t kChunk = 256;

// Gives a row a chunk at a time. A repeated element is written out for one chunk, so the loop over
// a chunk is the same for both kinds of strip, and simple enough for the compiler to vectorise.
template <class T>
class StripRow {
 public:
  StripRow(const Strip& strip, int64_t row, int64_t columns)
      : data_(reinterpret_cast<const T*>(strip.data) + row * strip.row_stride), step_(strip.step) {
    if (step_ == 0) std::fill_n(repeated_, std::min(columns, kChunk), *data_);
  }

  const T* chunk(int64_t column) const { return step_ == 0 ? repeated_ : data_ + column; }

 private:
  const T* data_;
  int64_t step_;
  T repeated_[kChunk];
};

// `Function` is the type of a lambda without captures.
template <class Function, class Result, class... Operands>
void scalar_loop(const Strip* strips, int64_t rows, int64_t columns) {
  const auto apply = [](Result* result, int64_t count, const Operands*... operands) {
    for (int64_t i = 0; i < count; ++i) result[i] = static_cast<Result>(Function{}(operands[i]...));
  };
  for (int64_t row = 0; row < rows; ++row) {
    Result* result = reinterpret_cast<Result*>(strips[0].data) + row * strips[0].row_stride;
    const auto in_chunks = [&](const StripRow<Operands>&... operands) {
      for (int64_t column = 0; column < columns; column += kChunk) {
        apply(result + column, std::min(kChunk, columns - column), operands.chunk(column)...);
      }
    };
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      in_chunks(StripRow<Operands>(strips[1 + kIndex], row, columns)...);
    }(std::index_sequence_for<Operands...>{});
  }
}

template <class Result, class... Operands, class Function>
ElementLoop loop_of(Function) {
  return scalar_loop<Function, Result, Operands...>;
}

}  // namespace ferrule::cpu
