// The steps before and after the transform in kernels/fourier_filters.cpp. A lane is a frame.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/doubles.h"

namespace ferrule::cpu::FERRULE_ISA {

using FrameFloats = float __attribute__((vector_size(kDoubleLanes * sizeof(float))));

// A frame's floor is the least that its terms' magnitudes may add up to. It is infinite where one
// sample outweighs the rest, since a plain sum may then be exact, and NaN where any is not finite.
[[gnu::flatten]] inline void window_frames(const FourierFrames& given, double* floors) {
  constexpr double kMaxCondition = 8, kLoneSpread = 1.25;
  const FourierFrames frames = given;  // which no store can change
  const float* starts[kDoubleLanes];
  unrolled<kDoubleLanes>([&](int lane) { starts[lane] = frames.frames[lane]; });
  double* point = frames.points;
  Doubles total = {}, greatest = {};
  for (int64_t tap = 0; tap < frames.taps; ++tap, point += kDoubleLanes) {
    const FrameFloats samples = [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return FrameFloats{starts[kLane][tap]...};
    }(std::make_integer_sequence<int, kDoubleLanes>{});
    const Doubles x = __builtin_convertvector(samples, Doubles) * double{frames.window[tap]};
    const Doubles size = x < 0 ? -x : x;
    write(point, x), write(point + frames.plane, size);
    total += size, greatest = size > greatest ? size : greatest;
  }
  for (int64_t tap = frames.taps; tap < frames.length; ++tap, point += kDoubleLanes)
    write(point, Doubles{}), write(point + frames.plane, Doubles{});
  const Doubles floor = total / kMaxCondition + (total - total);
  write(floors, total < kLoneSpread * greatest ? floor + double{kInfinity} : floor);
}

[[gnu::flatten]] inline void read_bins(const FourierFrames& given, const double* floors,
                                       const FourierBins& bins) {
  const FourierFrames frames = given;
  const auto real = [&](int64_t k) { return read<Doubles>(frames.points + k * kDoubleLanes); };
  const auto imaginary = [&](int64_t k) {
    return read<Doubles>(frames.points + frames.plane + k * kDoubleLanes);
  };
  const auto mirror = [&](int64_t k) { return k == 0 ? 0 : frames.length - k; };
  float* results[kDoubleLanes];
  unrolled<kDoubleLanes>([&](int lane) { results[lane] = bins.results[lane]; });
  const bool are_sines = bins.sine_scale != 0;
  const double half = are_sines ? -bins.sine_scale / 2 : 0.5, quarter = are_sines ? -0.25 : 0.25;
  const Doubles needed = read<Doubles>(floors) - imaginary(0) / 2;
  // A sum that is exact in float32 is rounded to just that, unless it is 0.
  const Doubles noise = imaginary(0) * 0x1p-44;
  for (int64_t k = 0, twice = 0, count = bins.count; k < count; ++k) {
    const Doubles sum = are_sines ? imaginary(k) - imaginary(mirror(k)) : real(k) + real(mirror(k));
    const Doubles swing = (imaginary(twice) + imaginary(mirror(twice))) * quarter;
    const Doubles clean = (sum < 0 ? -sum : sum) > noise ? sum * half : Doubles{};
    const Doubles value = swing >= needed ? clean : Doubles{} + __builtin_nan("");
    const FrameFloats rounded = __builtin_convertvector(value, FrameFloats);
    unrolled<kDoubleLanes>([&](int lane) { results[lane][k] = rounded[lane]; });
    twice += twice + 2 < frames.length ? 2 : 2 - frames.length;
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
