// The elementwise expressions that networks spend their time in. A loop for several functions
// rounds after each, so a result does not depend on what was fused.
#pragma once

#include "cpu/micro/loops/casts.h"
#include "cpu/micro/simd/doubles.h"
#include "cpu/micro/simd/trigonometry.h"

namespace ferrule::cpu::FERRULE_ISA {

inline Vec negative(Vec x) { return -x; }
inline Vec floor(Vec x) { return round(x) > x ? round(x) - 1 : round(x); }
inline Vec ceil(Vec x) { return -floor(-x); }
inline Vec add(Vec a, Vec b) { return a + b; }
inline Vec subtract(Vec a, Vec b) { return a - b; }
inline Vec multiply(Vec a, Vec b) { return a * b; }
inline Vec identity(Vec x) { return x; }

constexpr auto equal = [](auto a, auto b) { return a == b; };
constexpr auto not_equal = [](auto a, auto b) { return a != b; };
constexpr auto less = [](auto a, auto b) { return a < b; };
constexpr auto less_equal = [](auto a, auto b) { return a <= b; };
inline float where(uint8_t condition, float a, float b) { return condition ? a : b; }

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
inline Vec clamp(Vec x, Vec low, Vec high) { return minimum(maximum(x, low), high); }
inline Vec swish_by_quotient(Vec x, Vec offset, Vec low, Vec high, Vec divisor) {
  return x * clamp(x + offset, low, high) / divisor;
}
inline Vec swish_by_product(Vec x, Vec offset, Vec low, Vec high, Vec factor) {
  return x * clamp(x + offset, low, high) * factor;
}
inline Vec bent(Vec x, Vec bend, Vec slope) { return x < bend ? x * slope : x; }

inline Vec rescale(Ints x, Vec scale) { return to_float(x) * scale; }
inline Vec rescale_and_add(Ints x, Vec scale, Vec bias) { return affine(to_float(x), scale, bias); }
inline Vec add_and_rescale(Ints x, Ints bias, Vec scale) {
  return rescale(wrapping_add(x, bias), scale);
}
inline Vec dequantize(Ints x, Ints zero, Vec scale) {
  return rescale(wrapping_subtract(x, zero), scale);
}

inline Vec dequantize_and_add(Ints x, Ints zero, Vec scale, Vec y) {
  return rescale_and_add(wrapping_subtract(x, zero), scale, y);
}

inline Ints shift_codes(Ints x, Ints offset) { return low_signed_byte(wrapping_add(x, offset)); }

template <class T>
constexpr DType kDType = std::is_same_v<T, float>     ? DType::kFloat32
                         : std::is_same_v<T, int32_t> ? DType::kInt32
                         : std::is_same_v<T, int64_t> ? DType::kInt64
                         : std::is_signed_v<T>        ? DType::kInt8
                                                      : DType::kUInt8;

template <auto kFunction, class Result, class... Operands>
constexpr Idiom idiom(const char* expression) {
  return {expression, {kDType<Operands>...}, loop<kFunction, Result, Operands...>};
}

template <auto kFunction, class... Operands>
constexpr Idiom with_numbers(const char* expression) {
  return {expression, {kDType<Operands>...}, loop_with_numbers<kFunction, float, Operands...>};
}

template <auto kFunction, class T>
constexpr Idiom comparison(const char* expression) {
  return {expression, {kDType<T>, kDType<T>}, PlainLoop<kFunction, uint8_t, T, T>::run};
}

template <Doubles (*kFunction)(Doubles)>
constexpr Idiom on_doubles(const char* expression) {
  return {expression, {DType::kFloat64}, [](const Strip* strips, int64_t rows, int64_t columns) {
            convert<double, double, kDoubleLanes>(strips, rows, columns,
                                                  [](Doubles x) { return kFunction(x); });
          }};
}

template <class Byte, bool kShifts, auto kFront, class... Operands>
constexpr Idiom quantizer(const char* expression) {
  Idiom idiom = {expression,
                 {DType::kFloat32, DType::kFloat32, kDType<Operands>...},
                 quantize<Byte, kShifts, kFront, Operands...>};
  idiom.arguments[kMaxArguments - 1] = DType::kFloat32;
  return idiom;
}

using f32 = float;
using i32 = int32_t;
using u8 = uint8_t;
using i8 = int8_t;

// clang-format off
// Quantising an expression to either type of byte, with a zero point and without.
#define FERRULE_QUANTIZERS(front, ...)                                                              \
  quantizer<u8, true, __VA_ARGS__>("uint8(minimum(maximum(add(round(" front "), f), a), b))"),      \
  quantizer<i8, true, __VA_ARGS__>("int8(minimum(maximum(add(round(" front "), f), a), b))"),       \
  quantizer<u8, false, __VA_ARGS__>("uint8(minimum(maximum(round(" front "), a), b))"),             \
  quantizer<i8, false, __VA_ARGS__>("int8(minimum(maximum(round(" front "), a), b))")

constexpr Idiom kIdioms[] = {
    FERRULE_QUANTIZERS("c", identity, f32),
    FERRULE_QUANTIZERS("divide(c, d)", divide, f32, f32),
    FERRULE_QUANTIZERS("multiply(float32(c), d)", rescale, i32, f32),
    FERRULE_QUANTIZERS("add(multiply(float32(c), d), e)", rescale_and_add, i32, f32, f32),
    FERRULE_QUANTIZERS("multiply(float32(add(c, d)), e)", add_and_rescale, i32, i32, f32),

    {"int8(add(int32(a), b))", {DType::kUInt8, DType::kInt32}, loop_with_numbers<shift_codes, i8, u8, i32>},
    with_numbers<dequantize, u8, i32, f32>("multiply(float32(subtract(int32(a), b)), c)"),
    with_numbers<dequantize, i8, i32, f32>("multiply(float32(subtract(int32(a), b)), c)"),
    idiom<add_and_rescale, f32, i32, i32, f32>("multiply(float32(add(a, b)), c)"),
    idiom<rescale_and_add, f32, i32, f32, f32>("add(multiply(float32(a), b), c)"),
    idiom<rescale_and_add, f32, u8, f32, f32>("add(multiply(float32(a), b), c)"),
    idiom<dequantize_and_add, f32, u8, i32, f32, f32>("add(multiply(float32(subtract(int32(a), b)), c), d)"),
    idiom<dequantize_and_add, f32, i8, i32, f32, f32>("add(multiply(float32(subtract(int32(a), b)), c), d)"),
    idiom<rescale, f32, i32, f32>("multiply(float32(a), b)"),
    with_numbers<rescale, u8, f32>("multiply(float32(a), b)"),
    with_numbers<rescale, i8, f32>("multiply(float32(a), b)"),

    with_numbers<hard_swish, f32, f32, f32, f32, f32>("multiply(a, minimum(maximum(add(multiply(a, b), c), d), e))"),
    with_numbers<swish_by_quotient, f32, f32, f32, f32, f32>("divide(multiply(a, minimum(maximum(add(a, b), c), d)), e)"),
    with_numbers<swish_by_product, f32, f32, f32, f32, f32>("multiply(multiply(a, minimum(maximum(add(a, b), c), d)), e)"),
    idiom<clamp, f32, f32, f32, f32>("minimum(maximum(a, b), c)"),
    idiom<hard_sigmoid, f32, f32, f32, f32, f32, f32>("minimum(maximum(add(multiply(a, b), c), d), e)"),
    idiom<ramp, f32, f32, f32, f32, f32>("maximum(add(multiply(a, b), c), d)"),
    with_numbers<bent, f32, f32, f32>("where(less(a, b), multiply(a, c), a)"),
    idiom<affine, f32, f32, f32, f32>("add(multiply(a, b), c)"),
    idiom<silu, f32, f32>("multiply(a, sigmoid(a))"),

    idiom<negative, f32, f32>("negative(a)"),
    idiom<absolute, f32, f32>("abs(a)"),
    idiom<square_root, f32, f32>("sqrt(a)"),
    idiom<exp, f32, f32>("exp(a)"),
    idiom<expm1, f32, f32>("expm1(a)"),
    idiom<log, f32, f32>("log(a)"),
    idiom<log1p, f32, f32>("log1p(a)"),
    idiom<round, f32, f32>("round(a)"),
    idiom<floor, f32, f32>("floor(a)"),
    idiom<ceil, f32, f32>("ceil(a)"),
    idiom<sigmoid, f32, f32>("sigmoid(a)"),
    idiom<tanh, f32, f32>("tanh(a)"),
    idiom<sin, f32, f32>("sin(a)"),
    idiom<cos, f32, f32>("cos(a)"),
    idiom<tan, f32, f32>("tan(a)"),
    idiom<asin, f32, f32>("asin(a)"),
    idiom<acos, f32, f32>("acos(a)"),
    idiom<atan, f32, f32>("atan(a)"),
    idiom<erf, f32, f32>("erf(a)"),
    idiom<gelu, f32, f32>("gelu(a)"),
    idiom<gelu_tanh, f32, f32>("gelu_tanh(a)"),
    idiom<add, f32, f32, f32>("add(a, b)"),
    idiom<subtract, f32, f32, f32>("subtract(a, b)"),
    idiom<multiply, f32, f32, f32>("multiply(a, b)"),
    idiom<divide, f32, f32, f32>("divide(a, b)"),
    idiom<minimum, f32, f32, f32>("minimum(a, b)"),
    idiom<maximum, f32, f32, f32>("maximum(a, b)"),
    comparison<equal, f32>("equal(a, b)"),
    comparison<equal, int64_t>("equal(a, b)"),
    comparison<not_equal, f32>("not_equal(a, b)"),
    comparison<less, f32>("less(a, b)"),
    comparison<less, int64_t>("less(a, b)"),
    comparison<less_equal, f32>("less_equal(a, b)"),
    comparison<less_equal, int64_t>("less_equal(a, b)"),
    {"where(a, b, c)", {DType::kBool, DType::kFloat32, DType::kFloat32}, PlainLoop<where, f32, u8, f32, f32>::run},

    on_doubles<wide::exp>("exp(a)"),
    on_doubles<wide::sigmoid>("sigmoid(a)"),
    on_doubles<wide::tanh>("tanh(a)"),

    idiom<wrapping_add, i32, i32, i32>("add(a, b)"),
    idiom<wrapping_subtract, i32, i32, i32>("subtract(a, b)"),
    idiom<to_float, f32, i32>("float32(a)"),
    idiom<to_float, f32, u8>("float32(a)"),
    idiom<to_float, f32, i8>("float32(a)"),
    idiom<to_integer, i32, f32>("int32(a)"),
    idiom<to_byte<u8>, u8, f32>("uint8(a)"),
    idiom<to_byte<i8>, i8, f32>("int8(a)"),
    {"float32(a)", {DType::kBFloat16}, widen_halves<from_bfloat16>},
    {"float32(a)", {DType::kFloat16}, widen_halves<from_float16>},
    {"bfloat16(a)", {DType::kFloat32}, round_to_halves<to_bfloat16>},
#if defined(FERRULE_ROUNDS_TO_FLOAT16)
    {"float16(a)", {DType::kFloat32}, round_to_halves<to_float16>},
#endif
};
#undef FERRULE_QUANTIZERS
// clang-format on

}  // namespace ferrule::cpu::FERRULE_ISA
