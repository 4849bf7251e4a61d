// What standard C++ lacks, and GCC and Clang have. Another compiler needs its spellings only here.
#pragma once

namespace ferrule::platform {

__extension__ using Int128 = __int128;

// Each stores the wrapped result, and returns whether the exact one did not fit.
template <class Integer>
constexpr bool add_overflows(Integer a, Integer b, Integer& sum) {
  return __builtin_add_overflow(a, b, &sum);
}

template <class Integer>
constexpr bool multiply_overflows(Integer a, Integer b, Integer& product) {
  return __builtin_mul_overflow(a, b, &product);
}

[[noreturn]] inline void unreachable() { __builtin_unreachable(); }

// For the body of a spin-wait: it leaves the core's resources to its sibling thread.
inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace ferrule::platform
