// The headers in this folder say what each op computes on one element, for the CPU's kernels and
// the GPU's alike. NVRTC has no standard library, so this gives it the part that they use.
#pragma once

#ifndef __CUDACC_RTC__

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#else

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;

namespace std {

template <class A, class B>
constexpr bool is_same_v = false;
template <class A>
constexpr bool is_same_v<A, A> = true;

template <bool kCondition, class A, class B>
struct conditional {
  using type = A;
};
template <class A, class B>
struct conditional<false, A, B> {
  using type = B;
};
template <bool kCondition, class A, class B>
using conditional_t = typename conditional<kCondition, A, B>::type;

template <class T>
struct remove_const {
  using type = T;
};
template <class T>
struct remove_const<const T> {
  using type = T;
};
template <class T>
using remove_const_t = typename remove_const<T>::type;

template <class T>
concept floating_point = is_same_v<T, float> || is_same_v<T, double>;
template <class T>
concept integral = !floating_point<T> && !__is_class(T);
template <class T>
constexpr bool is_unsigned_v = T(-1) > T(0);

template <class To, class From>
To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
struct numeric_limits {
  static constexpr bool has_infinity = false;
  static constexpr T max() { return T(~0ul >> (64 - 8 * sizeof(T) + !is_unsigned_v<T>)); }
  static constexpr T lowest() { return T(~max()); }
};

template <floating_point T>
struct numeric_limits<T> {
  static constexpr bool has_infinity = true;
  static constexpr int digits = sizeof(T) == 4 ? 24 : 53;
  static constexpr T max() { return sizeof(T) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023; }
  static T infinity() { return __int_as_float(0x7f80'0000); }
  static T quiet_NaN() { return __int_as_float(0x7fc0'0000); }
};

using ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::ceil, ::copysign, ::cos, ::cosh,
    ::erf, ::erfc, ::exp, ::expm1, ::fabs, ::floor, ::fma, ::fmod, ::log, ::log1p, ::pow, ::rint,
    ::sin, ::sinh, ::sqrt, ::tan, ::tanh;

}  // namespace std

#endif
