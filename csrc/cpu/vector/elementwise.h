// The float32 elementwise functions that networks spend their time in.
#pragma once

#include "cpu/routines.h"
#include "cpu/vector/math.h"

namespace ferrule::cpu::FERRULE_ISA {

// Reads a row of a strip. A repeated element is read from a copy of it in every lane, at an index
// that is masked to zero, so one loop serves both kinds of strip without a branch.
class RowReader {
 public:
  RowReader(const Strip& strip, int64_t row)
      : data_(reinterpret_cast<const float*>(strip.data) + row * strip.row_stride),
        mask_(-strip.step) {
    if (strip.step != 0) return;
    store(repeated_, splat(*data_));
    data_ = repeated_;
  }
  RowReader(const RowReader&) = delete;

  Vec operator()(int64_t index, int64_t lanes) const {
    return load_first(data_ + (index & mask_), lanes);
  }

 private:
  const float* data_;
  int64_t mask_;
  float repeated_[kLanes];
};

template <auto kFunction, int... kOperands>
[[gnu::flatten]] void loop(const Strip* strips, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    float* result = reinterpret_cast<float*>(strips[0].data) + row * strips[0].row_stride;
    const RowReader operands[] = {{strips[1 + kOperands], row}...};
    for_each_vector(columns, [&](int64_t index, int64_t lanes) {
      store_first(result + index, kFunction(operands[kOperands](index, lanes)...), lanes);
    });
  }
}

inline Vec negative(Vec x) { return -x; }
inline Vec add(Vec a, Vec b) { return a + b; }
inline Vec subtract(Vec a, Vec b) { return a - b; }
inline Vec multiply(Vec a, Vec b) { return a * b; }
inline Vec divide(Vec a, Vec b) { return a / b; }

inline ElementLoop element_loop(const char* function) {
  static constexpr struct {
    const char* name;
    ElementLoop loop;
  } kLoops[] = {
      {"negative", loop<negative, 0>},
      {"abs", loop<absolute, 0>},
      {"sqrt", loop<square_root, 0>},
      {"exp", loop<exp, 0>},
      {"sigmoid", loop<sigmoid, 0>},
      {"tanh", loop<tanh, 0>},
      {"erf", loop<erf, 0>},
      {"gelu", loop<gelu, 0>},
      {"gelu_tanh", loop<gelu_tanh, 0>},
      {"add", loop<add, 0, 1>},
      {"subtract", loop<subtract, 0, 1>},
      {"multiply", loop<multiply, 0, 1>},
      {"divide", loop<divide, 0, 1>},
      {"minimum", loop<minimum, 0, 1>},
      {"maximum", loop<maximum, 0, 1>},
  };
  for (const auto& entry : kLoops) {
    if (__builtin_strcmp(entry.name, function) == 0) return entry.loop;
  }
  return nullptr;
}

}  // namespace ferrule::cpu::FERRULE_ISA
