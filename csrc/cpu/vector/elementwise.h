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

// A function that takes bundles gets them.
template <auto kFunction, int... kOperands>
[[gnu::flatten]] void loop(const Strip* strips, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    float* result = reinterpret_cast<float*>(strips[0].data) + row * strips[0].row_stride;
    const RowReader operands[] = {{strips[1 + kOperands], row}...};
    const auto compute = [&](int64_t index, int64_t lanes) {
      return kFunction(operands[kOperands](index, lanes)...);
    };
    int64_t done = 0;
    for (; done + kBundled * kLanes <= columns; done += kBundled * kLanes) {
      const auto read = [&](const RowReader& operand) {
        return bundle_of([&](int i) { return operand(done + i * kLanes, kLanes); });
      };
      Bundle values;
      if constexpr (requires { kFunction(values); }) {
        values = kFunction(read(operands[kOperands])...);
      } else {
        values = each(kFunction, read(operands[kOperands])...);
      }
      for (int i = 0; i < kBundled; ++i) store(result + done + i * kLanes, values.at[i]);
    }
    for_each_vector(columns - done, [&](int64_t index, int64_t lanes) {
      store_first(result + done + index, compute(done + index, lanes), lanes);
    });
  }
}

// For a function whose operands after the first are most often single numbers, as an activation's.
template <auto kFunction, int... kOthers>
[[gnu::flatten]] void loop_with_numbers(const Strip* strips, int64_t rows, int64_t columns) {
  const Strip x = strips[1], result = strips[0];
  if (x.step == 0 ||
      ((strips[1 + kOthers].step != 0 || strips[1 + kOthers].row_stride != 0) || ...))
    return loop<kFunction, 0, kOthers...>(strips, rows, columns);
  const Vec numbers[] = {splat(*reinterpret_cast<const float*>(strips[1 + kOthers].data))...};
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = reinterpret_cast<const float*>(x.data) + row * x.row_stride;
    float* to = reinterpret_cast<float*>(result.data) + row * result.row_stride;
    for_each_vector(columns, [&](int64_t i, int64_t lanes) {
      store_first(to + i, kFunction(load_first(from + i, lanes), numbers[kOthers - 1]...), lanes);
    });
  }
}

// A plain loop for the compiler to vectorise, since booleans take a quarter of a float's lane. Each
// operand is tested once for whether it repeats, outside the loop.
template <class Result, auto kFunction, class... Operands>
struct PlainLoop {
  template <class T>
  struct Repeated {
    T value;
    T operator[](int64_t) const { return value; }
  };

  template <class Next = void, class... Rest>
  static void row(const Strip* strips, int64_t at, int64_t columns, auto... read) {
    if constexpr (sizeof...(read) == sizeof...(Operands)) {
      Result* result = reinterpret_cast<Result*>(strips[0].data) + at * strips[0].row_stride;

      for (int64_t i = 0; i < columns; ++i) result[i] = kFunction(read[i]...);
    } else {
      const Strip& strip = strips[1 + sizeof...(read)];
      const Next* data = reinterpret_cast<const Next*>(strip.data) + at * strip.row_stride;
      strip.step == 0 ? row<Rest...>(strips, at, columns, read..., Repeated<Next>{*data})
                      : row<Rest...>(strips, at, columns, read..., data);
    }
  }

  static void run(const Strip* strips, int64_t rows, int64_t columns) {
    for (int64_t at = 0; at < rows; ++at) row<Operands...>(strips, at, columns);
  }
};

inline bool equal(float a, float b) { return a == b; }
inline bool not_equal(float a, float b) { return a != b; }
inline bool less(float a, float b) { return a < b; }
inline bool less_equal(float a, float b) { return a <= b; }
inline float where(uint8_t condition, float a, float b) { return condition ? a : b; }

template <auto kFunction>
constexpr ElementLoop kComparison = PlainLoop<uint8_t, kFunction, float, float>::run;

inline Vec negative(Vec x) { return -x; }

inline Vec round(Vec x) {
  constexpr float kWhole = 0x1p23f;  // every float from here up is
  const Vec size = absolute(x);
  return with_sign_of(size < kWhole ? (size + kWhole) - kWhole : size, x);
}

inline Vec floor(Vec x) { return round(x) > x ? round(x) - 1 : round(x); }
inline Vec ceil(Vec x) { return -floor(-x); }

inline Vec add(Vec a, Vec b) { return a + b; }
inline Vec subtract(Vec a, Vec b) { return a - b; }
inline Vec multiply(Vec a, Vec b) { return a * b; }
inline Vec divide(Vec a, Vec b) { return a / b; }

// See cpu/idioms.cpp.
inline Vec affine(Vec x, Vec slope, Vec offset) { return unfused(x * slope) + offset; }
inline Vec ramp(Vec x, Vec slope, Vec offset, Vec low) {
  return maximum(affine(x, slope, offset), low);
}
inline Vec hard_sigmoid(Vec x, Vec slope, Vec offset, Vec low, Vec high) {
  return minimum(ramp(x, slope, offset, low), high);
}
inline Vec hard_swish(Vec x, Vec slope, Vec offset, Vec low, Vec high) {
  return x * hard_sigmoid(x, slope, offset, low, high);
}
inline Vec leaky(Vec x, Vec bend, Vec slope) { return x < bend ? x * slope : x; }

#if defined(__F16C__)
template <class Result, class Operand>
void convert_halves(const Strip* strips, int64_t rows, int64_t columns) {
  constexpr bool kWidens = sizeof(Result) == sizeof(float);
  for (int64_t row = 0; row < rows; ++row) {
    Result* to = reinterpret_cast<Result*>(strips[0].data) + row * strips[0].row_stride;
    const Operand* from =
        reinterpret_cast<const Operand*>(strips[1].data) + row * strips[1].row_stride;
    int64_t i = 0;
    for (; strips[1].step == 1 && i + 8 <= columns; i += 8) {
      if constexpr (kWidens) {
        _mm256_storeu_ps(
            to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
      } else {
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
      }
    }
    for (; i < columns; ++i) {
      if constexpr (kWidens) {
        to[i] = _cvtsh_ss(from[i * strips[1].step]);
      } else {
        to[i] = _cvtss_sh(from[i * strips[1].step], _MM_FROUND_TO_NEAREST_INT);
      }
    }
  }
}
#endif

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
      {"expm1", loop<expm1, 0>},
      {"log", loop<log, 0>},
      {"log1p", loop<log1p, 0>},
      {"round", loop<round, 0>},
      {"floor", loop<floor, 0>},
      {"ceil", loop<ceil, 0>},
      {"silu", loop<silu, 0>},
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
      {"affine", loop<affine, 0, 1, 2>},
      {"leaky", loop_with_numbers<leaky, 1, 2>},
      {"ramp", loop<ramp, 0, 1, 2, 3>},
      {"hard_sigmoid", loop<hard_sigmoid, 0, 1, 2, 3, 4>},
      {"hard_swish", loop_with_numbers<hard_swish, 1, 2, 3, 4>},
#if defined(__F16C__)
      {"from_float16", convert_halves<float, uint16_t>},
      {"to_float16", convert_halves<uint16_t, float>},
#endif
      {"equal", kComparison<equal>},
      {"not_equal", kComparison<not_equal>},
      {"less", kComparison<less>},
      {"less_equal", kComparison<less_equal>},
      {"where", PlainLoop<float, where, uint8_t, float, float>::run},
  };
  for (const auto& entry : kLoops) {
    if (__builtin_strcmp(entry.name, function) == 0) return entry.loop;
  }
  return nullptr;
}

}  // namespace ferrule::cpu::FERRULE_ISA
