#include "cpu/functions.h"

#include <cmath>
#include <numbers>

#include "cpu/arithmetic.h"
#include "cpu/dispatch.h"
#include "cpu/scalar_loop.h"
#include "runtime/sizes.h"

namespace ferrule::cpu {
namespace {

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_unsigned_v<T>) {
    return false;
  } else {
    return x < 0;
  }
}

template <class T>
T negate(T x) {
  return std::floating_point<T> ? static_cast<T>(-Wrapping<T>(x)) : subtract(T{0}, x);
}

template <std::integral T>
T divide(T a, T b) {
  if (b == 0) throw RunError("an integer is divided by zero");
  return is_negative(b) && negate(b) == 1 ? negate(a)
                                          : static_cast<T>(a / b);  // lowest / -1 would trap
}

template <std::integral T>
T truncated_remainder(T a, T b) {
  return subtract(a, multiply(divide(a, b), b));
}

template <std::floating_point T>
T truncated_remainder(T a, T b) {
  return std::fmod(a, b);
}

template <class T>
T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  if (remainder == 0) return is_negative(b) ? negate(T{0}) : T{0};
  return is_negative(remainder) != is_negative(b) ? add(remainder, b) : remainder;
}

template <std::integral T>
T floor_divide(T a, T b) {
  return subtract<T>(divide(a, b), floored_remainder(a, b) != truncated_remainder(a, b));
}

// From the remainder, since the rounded quotient a / b may be a whole number that the true one is
// not.
template <std::floating_point T>
T floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T remainder = std::fmod(a, b);
  const T quotient = (a - remainder) / b - (remainder != 0 && (remainder < 0) != (b < 0));
  if (quotient == 0) return std::copysign(T{0}, a / b);
  return std::floor(quotient) + (quotient - std::floor(quotient) > T{0.5});
}

template <std::integral T>
T power(T base, T exponent) {
  if (is_negative(exponent)) return base == 1 || negate(base) == 1 ? (exponent & 1 ? base : 1) : 0;
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base = multiply(base, base)) {
    if (exponent & 1) result = multiply(result, base);
  }
  return result;
}

template <std::integral T>
bool shifts_all_out(T distance) {
  return static_cast<std::make_unsigned_t<T>>(distance) >= 8 * sizeof(T);
}

template <class T>
T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

template <std::floating_point T>
ElementLoop float_loop(const std::string& name) {
  const auto unary = [](auto function) { return loop_of<T, T>(function); };
  const auto binary = [](auto function) { return loop_of<T, T, T>(function); };
  if (name == "abs") return unary([](T x) { return std::abs(x); });
  if (name == "floor") return unary([](T x) { return std::floor(x); });
  if (name == "ceil") return unary([](T x) { return std::ceil(x); });
  if (name == "round") return unary([](T x) { return std::rint(x); });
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
  if (name == "sigmoid") return unary([](T x) { return sigmoid(x); });
  if (name == "gelu") return unary([](T x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); });
  if (name == "gelu_tanh") {
    constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return unary([](double x) { return x * sigmoid(kSlope * (x + 0.044715 * x * x * x)); });
  }
  if (name == "divide") return binary([](T a, T b) { return a / b; });
  if (name == "power") return binary([](T a, T b) { return std::pow(a, b); });
  if (name == "atan2") return binary([](T a, T b) { return std::atan2(a, b); });
  return nullptr;
}

template <std::integral T>
ElementLoop integer_loop(const std::string& name) {
  const auto unary = [](auto function) { return loop_of<T, T>(function); };
  const auto binary = [](auto function) { return loop_of<T, T, T>(function); };
  if (name == "abs") return unary([](T x) { return is_negative(x) ? negate(x) : x; });
  if (name == "divide") return binary([](T a, T b) { return divide(a, b); });
  if (name == "power") return binary([](T a, T b) { return power(a, b); });
  if (name == "bitwise_not") return unary([](T x) { return ~x; });
  if (name == "bitwise_and") return binary([](T a, T b) { return a & b; });
  if (name == "bitwise_or") return binary([](T a, T b) { return a | b; });
  if (name == "bitwise_xor") return binary([](T a, T b) { return a ^ b; });
  if (name == "shift_left") {
    return binary(
        [](T a, T b) { return shifts_all_out(b) ? 0 : static_cast<Wrapping<T>>(a) << b; });
  }
  if (name == "shift_right") {
    return binary([](T a, T b) {
      return shifts_all_out(b) ? negate<T>(is_negative(a)) : static_cast<T>(a >> b);
    });
  }
  return nullptr;
}

template <class T>
ElementLoop number_loop(const std::string& name) {
  const auto unary = [](auto function) { return loop_of<T, T>(function); };
  const auto binary = [](auto function) { return loop_of<T, T, T>(function); };
  const auto comparison = [](auto function) { return loop_of<uint8_t, T, T>(function); };
  if (name == "negative") return unary([](T x) { return negate(x); });
  if (name == "sign")
    return unary([](T x) { return is_nan(x) ? x : static_cast<T>((x > 0) - is_negative(x)); });
  if (name == "add") return binary([](T a, T b) { return add(a, b); });
  if (name == "subtract") return binary([](T a, T b) { return subtract(a, b); });
  if (name == "multiply") return binary([](T a, T b) { return multiply(a, b); });
  if (name == "floor_divide") return binary([](T a, T b) { return floor_divide(a, b); });
  if (name == "mod") return binary([](T a, T b) { return floored_remainder(a, b); });
  if (name == "fmod") return binary([](T a, T b) { return truncated_remainder(a, b); });
  if (name == "minimum") return binary([](T a, T b) { return minimum(a, b); });
  if (name == "maximum") return binary([](T a, T b) { return maximum(a, b); });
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

ElementLoop function_loop(const Routines& routines, const std::string& function, DType dtype) {
  if (dtype == DType::kFloat32) {
    if (const ElementLoop loop = routines.element_loop(function.c_str())) return loop;
  }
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
