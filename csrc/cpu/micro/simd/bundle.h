// A polynomial is one long chain of dependent instructions, and a CPU does not look far enough
// ahead to overlap it with the next. A bundle is several vectors that take each step together.
#pragma once

#include "cpu/micro/simd/vec.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kBundled = 4;

struct Bundle {
  Vec at[kBundled];
};

template <class Make>
[[gnu::always_inline]] inline Bundle bundle_of(Make make) {
  Bundle bundle;
#pragma GCC unroll 4
  for (int i = 0; i < kBundled; ++i) bundle.at[i] = make(i);
  return bundle;
}

// Applies a function of vectors to vectors, or to each member of bundles.
[[gnu::always_inline]] inline Vec each(auto function, Vec x, auto... others) {
  return function(x, others...);
}

[[gnu::always_inline]] inline Bundle each(auto function, const Bundle& x, const auto&... others) {
  return bundle_of([&](int i) { return function(x.at[i], others.at[i]...); });
}

}  // namespace ferrule::cpu::FERRULE_ISA
