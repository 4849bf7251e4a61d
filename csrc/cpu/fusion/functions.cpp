#include "cpu/fusion/functions.h"

#include "cpu/fusion/scalar_loop.h"
#include "cpu/tensor/dispatch.h"
#include "runtime/faults.h"
#include "scalar/functions.h"

namespace ferrule::cpu {
namespace {

template <class T>
T as_divisor(T x) {
  if (std::integral<T> && x == 0) throw division_by_zero();
  return x;
}

template <std::floating_point T>
ElementLoop float_loop(const std::string& name) {
  const auto unary = [](auto function) { return loop_of<T, T>(function); };
  const auto binary = [](auto function) { return loop_of<T, T, T>(function); };
  if (name == "floor") return unary([](T x) { return std::floor(x); });
  if (name == "ceil") return unary([](T x) { return std::ceil(x); });
  if (name == "round") return unary([](T x) { return scalar::round(x); });
  if (name == "sqrt") return unary([](T x) { return std::sqrt(x); });
  if (name == "exp") return unary([](T x) { return std::exp(x); });
  if (name == "expm1") return unary([](T x) { return std::expm1(x); });
  if (name == "log") return unary([](T x) { return std::log(x); });
  if (name == "log1p") return unary([](T x) { return std::log1p(x); });
  if (name == "sin") return unary([](T x) { return std::sin(x); });
  if (name == "cos") return unary([](T x) { return std::cos(x); });
  if (name == "tan") return unary([](T x) { return std::tan(x); });
  if (name == "asin") return unary([](T x) { return std::asin(x); });
  if (name == "acos") return unary([](T x) { return std::acos(x); });
  if (name == "atan") return unary([](T x) { return std::atan(x); });
  if (name == "sinh") return unary([](T x) { return std::sinh(x); });
  if (name == "cosh") return unary([](T x) { return std::cosh(x); });
  if (name == "tanh") return unary([](T x) { return std::tanh(x); });
  if (name == "asinh") return unary([](T x) { return std::asinh(x); });
  if (name == "acosh") return unary([](T x) { return std::acosh(x); });
  if (name == "atanh") return unary([](T x) { return std::atanh(x); });
  if (name == "erf") return unary([](T x) { return std::erf(x); });
  if (name == "erfc") return unary([](T x) { return std::erfc(x); });
  if (name == "sigmoid") return unary([](T x) { return scalar::sigmoid(x); });
  if (name == "gelu") return unary([](T x) { return scalar::gelu(x); });
  if (name == "gelu_tanh") return unary([](T x) { return scalar::gelu_tanh(x); });
  if (name == "atan2") return binary([](T a, T b) { return std::atan2(a, b); });
  return nullptr;
}

template <std::integral T>
ElementLoop integer_loop(const std::string& name) {
  const auto unary = [](auto function) { return loop_of<T, T>(function); };
  const auto binary = [](auto function) { return loop_of<T, T, T>(function); };
  if (name == "bitwise_not") return unary([](T x) { return ~x; });
  if (name == "bitwise_and") return binary([](T a, T b) { return a & b; });
  if (name == "bitwise_or") return binary([](T a, T b) { return a | b; });
  if (name == "bitwise_xor") return binary([](T a, T b) { return a ^ b; });
  if (name == "shift_left") return binary([](T a, T b) { return scalar::shift_left(a, b); });
  if (name == "shift_right") return binary([](T a, T b) { return scalar::shift_right(a, b); });
  return nullptr;
}

template <class T>
ElementLoop number_loop(const std::string& name) {
  const auto unary = [](auto function) { return loop_of<T, T>(function); };
  const auto binary = [](auto function) { return loop_of<T, T, T>(function); };
  const auto comparison = [](auto function) { return loop_of<uint8_t, T, T>(function); };
  if (name == "negative") return unary([](T x) { return scalar::negative(x); });
  if (name == "abs") return unary([](T x) { return scalar::abs(x); });
  if (name == "sign") return unary([](T x) { return scalar::sign(x); });
  if (name == "add") return binary([](T a, T b) { return scalar::add(a, b); });
  if (name == "subtract") return binary([](T a, T b) { return scalar::subtract(a, b); });
  if (name == "multiply") return binary([](T a, T b) { return scalar::multiply(a, b); });
  if (name == "power") return binary([](T a, T b) { return scalar::power(a, b); });
  if (name == "minimum") return binary([](T a, T b) { return scalar::minimum(a, b); });
  if (name == "maximum") return binary([](T a, T b) { return scalar::maximum(a, b); });
  if (name == "divide") return binary([](T a, T b) { return scalar::divide(a, as_divisor(b)); });
  if (name == "floor_divide")
    return binary([](T a, T b) { return scalar::floor_divide(a, as_divisor(b)); });
  if (name == "mod") return binary([](T a, T b) { return scalar::mod(a, as_divisor(b)); });
  if (name == "fmod") return binary([](T a, T b) { return scalar::fmod(a, as_divisor(b)); });
  if (name == "equal") return comparison([](T a, T b) { return a == b; });
  if (name == "not_equal") return comparison([](T a, T b) { return a != b; });
  if (name == "less") return comparison([](T a, T b) { return a < b; });
  if (name == "less_equal") return comparison([](T a, T b) { return a <= b; });
  if constexpr (std::floating_point<T>) {
    return float_loop<T>(name);
  } else {
    return integer_loop<T>(name);
  }
}

ElementLoop where_loop(int64_t size) {
  return with_element_size(size, []<class T>(T) {
    return loop_of<T, uint8_t, T, T>([](uint8_t condition, const T& if_true, const T& if_false) {
      const T* choices[] = {&if_false, &if_true};  // conditions are seldom predictable
      return *choices[condition != 0];
    });
  });
}

}  // namespace

ElementLoop function_loop(const std::string& function, DType dtype) {
  if (function == "where") return where_loop(size_of(dtype));
  if (function == "bitwise_not" && dtype == DType::kBool)
    return loop_of<uint8_t, uint8_t>([](uint8_t x) { return x == 0; });
  const ElementLoop loop =
      with_native_type(dtype, [&]<class T>(T) { return number_loop<T>(function); });
  if (loop == nullptr)
    throw std::logic_error("there is no " + function + " on " + std::string(name_of(dtype)));
  return loop;
}

}  // namespace ferrule::cpu
