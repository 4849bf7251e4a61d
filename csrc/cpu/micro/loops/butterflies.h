// One pass of Stockham's fast Fourier transform, which needs no reordering. The points of a
// butterfly are far apart, and vectors run along neighbours that share their twiddle factors.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/doubles.h"

namespace ferrule::cpu::FERRULE_ISA {

// Products are never fused, so a point rounds alike in a whole vector and in a partial one.
struct Complex {
  Doubles real, imaginary;

  Complex operator+(Complex z) const { return {real + z.real, imaginary + z.imaginary}; }
  Complex operator-(Complex z) const { return {real - z.real, imaginary - z.imaginary}; }
  Complex operator*(double x) const { return {unfused(real * x), unfused(imaginary * x)}; }
  Complex times_i() const { return {-imaginary, real}; }
  Complex times(const double* root) const { return *this * root[0] + times_i() * root[1]; }
};

// A `kRadix` of 0 stands for any odd one.
template <int kRadix>
[[gnu::flatten]] void butterflies_of(const FourierPass& given) {
  const FourierPass pass = given;  // which no store can change
  const int64_t radix = kRadix > 0 ? kRadix : pass.radix, run = pass.stride * pass.signals;
  for (int64_t group = 0; group < pass.groups; ++group) {
    for_each_vector<kDoubleLanes>(run, [&](int64_t at, int64_t lanes) {
      const auto get = [&](int64_t point) {
        const double* const source = pass.source + (point * pass.groups + group) * run + at;
        return Complex{load_first(source, lanes), load_first(source + pass.plane, lanes)};
      };
      const auto put = [&](int64_t point, Complex z) {
        if (point > 0 && group > 0) z = z.times(pass.roots + 2 * point * group * pass.stride);
        double* const target = pass.target + (group * radix + point) * run + at;
        store_first(target, z.real, lanes), store_first(target + pass.plane, z.imaginary, lanes);
      };
      if constexpr (kRadix == 2) {
        const Complex a = get(0), b = get(1);
        put(0, a + b), put(1, a - b);
      } else if constexpr (kRadix == 4) {
        const Complex a = get(0) + get(2), b = get(0) - get(2), c = get(1) + get(3),
                      d = (get(1) - get(3)).times_i();
        put(0, a + c), put(1, b - d), put(2, a - c), put(3, b + d);
      } else {
        // Opposite points meet conjugate roots, and opposite results share their two sums.
        Complex total = get(0);
        for (int64_t k = 1; k <= radix / 2; ++k) {
          Complex even = get(0), odd = {};
          for (int64_t j = 1, turn = k; j <= radix / 2; ++j, turn = (turn + k) % radix) {
            const double* const root = pass.roots + 2 * turn * pass.groups * pass.stride;
            even = even + (get(j) + get(radix - j)) * root[0];
            odd = odd + (get(j) - get(radix - j)) * root[1];
          }
          total = total + (get(k) + get(radix - k));
          put(k, even + odd.times_i()), put(radix - k, even - odd.times_i());
        }
        put(0, total);
      }
    });
  }
}

inline void butterflies(const FourierPass& pass) {
  (pass.radix == 4   ? butterflies_of<4>
   : pass.radix == 2 ? butterflies_of<2>
   : pass.radix == 3 ? butterflies_of<3>
   : pass.radix == 5 ? butterflies_of<5>
                     : butterflies_of<0>)(pass);
}

}  // namespace ferrule::cpu::FERRULE_ISA
