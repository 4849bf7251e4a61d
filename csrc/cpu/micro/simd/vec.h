// The vector type that the routines are written in. The build defines FERRULE_ISA, the namespace,
// and FERRULE_LANES. Nothing here may call an inline function from outside that namespace, the
// standard library's included; see microkernel.h.
#pragma once

#include <cstdint>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kLanes = FERRULE_LANES;
constexpr float kInfinity = __builtin_inff();

using Vec = float __attribute__((vector_size(kLanes * sizeof(float))));
using Bits = uint32_t __attribute__((vector_size(sizeof(Vec))));

constexpr int64_t kVectorBytes = sizeof(Vec), kLineBytes = 64;

constexpr int64_t parts(int64_t total, int64_t size) { return (total + size - 1) / size; }
constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// At any alignment. Through memcpy, GCC would take a vector of 16 bytes for one integer, and keep
// it in memory.
template <class T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  T value;
};

template <class T>
[[gnu::always_inline]] inline T read(const void* source) {
  return static_cast<const Unaligned<T>*>(source)->value;
}

template <class T>
[[gnu::always_inline]] inline void write(void* target, T x) {
  static_cast<Unaligned<T>*>(target)->value = x;
}

inline Vec splat(float x) { return x - Vec{}; }
inline Vec load(const float* source) { return read<Vec>(source); }
inline void store(float* target, Vec x) { write(target, x); }

inline const float* floats(const void* data) { return static_cast<const float*>(data); }
inline float* floats(void* data) { return static_cast<float*>(data); }

inline Bits to_bits(Vec x) { return __builtin_bit_cast(Bits, x); }
inline Vec from_bits(Bits x) { return __builtin_bit_cast(Vec, x); }

// Prefetches a cache line that is about to be written. Another core may have read the tensor that
// lay there before. After a plain prefetch the store would still wait for it to give its copy up,
// which takes long between chiplets.
[[gnu::always_inline]] inline void claim(const void* address) { __builtin_prefetch(address, 1); }

// All ones in the first `count` lanes.
inline auto first_lanes(int64_t count) {
  Vec lanes;
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = static_cast<float>(lane);
  return lanes < static_cast<float>(count);
}

// These touch only the first `count` floats, where 0 < count <= kLanes. The other lanes load as 0.
inline Vec load_first(const float* source, int64_t count) {
  if (count == kLanes) return load(source);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), source);
#elif FERRULE_LANES == 8
  return _mm256_maskload_ps(source, __builtin_bit_cast(__m256i, first_lanes(count)));
#else
  Vec x = {};
  for (int lane = 0; lane < kLanes - 1; ++lane) x[lane] = lane < count ? source[lane] : 0;
  return x;
#endif
}

inline void store_first(float* target, Vec x, int64_t count) {
  if (count == kLanes) return store(target, x);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(target, static_cast<__mmask16>((1u << count) - 1), x);
#elif FERRULE_LANES == 8
  // AMD's masked store takes as long as twelve others.
  __m128 part = _mm256_castps256_ps128(x);
  if (count & 4) write(target, part), target += 4, part = _mm256_extractf128_ps(x, 1);
  if (count & 2)
    write(target, _mm_cvtsd_f64(_mm_castps_pd(part))), target += 2,
        part = _mm_movehl_ps(part, part);
  if (count & 1) write(target, part[0]);
#else
  for (int lane = 0; lane < kLanes - 1; ++lane) {
    if (lane < count) target[lane] = x[lane];
  }
#endif
}

// Calls `body(index, lanes)` for each vector of a row. Inlined, the whole ones lose their masking.
template <int kWidth = kLanes, class Body>
[[gnu::always_inline]] inline void for_each_vector(int64_t count, Body body) {
  int64_t index = 0;
  for (; index + kWidth <= count; index += kWidth) body(index, kWidth);
  if (index < count) body(index, count - index);
}

// Calls `body(i)` for each `i` below kCount, unrolled, so that what it indexes can be in registers.
template <int kCount, class Body>
[[gnu::always_inline]] inline void unrolled(Body body) {
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) body(i);
}

// If either operand is NaN, the result is `x`. On x86 each is one instruction, which GCC does not
// find by itself when the bound is a constant.
#if defined(__AVX512F__)
inline Vec at_least(Vec x, Vec low) { return _mm512_maskz_max_ps(0xffff, low, x); }
inline Vec at_most(Vec x, Vec high) { return _mm512_maskz_min_ps(0xffff, high, x); }
#elif FERRULE_LANES == 8
inline Vec at_least(Vec x, Vec low) { return _mm256_max_ps(low, x); }
inline Vec at_most(Vec x, Vec high) { return _mm256_min_ps(high, x); }
#else
inline Vec at_least(Vec x, Vec low) { return low > x ? low : x; }
inline Vec at_most(Vec x, Vec high) { return high < x ? high : x; }
#endif

// If either operand is NaN, so is the result.
inline Vec nan_if_nan(Vec x, Vec other) {
  // Without mask registers, a mask of all ones is a NaN that is cheaper than a choice.
  if constexpr (kLanes < 16)
    return from_bits(to_bits(x) | __builtin_bit_cast(Bits, other != other));
  return other != other ? other : x;
}
inline Vec maximum(Vec a, Vec b) { return nan_if_nan(at_least(a, b), b); }
inline Vec minimum(Vec a, Vec b) { return nan_if_nan(at_most(a, b), b); }

constexpr uint32_t kSignBit = 0x8000'0000;
inline Vec absolute(Vec x) { return from_bits(to_bits(x) & ~kSignBit); }
inline Vec with_sign_of(Vec magnitude, Vec x) {
  return from_bits(to_bits(magnitude) | (to_bits(x) & kSignBit));
}

// Ties go to even.
inline Vec round(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif FERRULE_LANES == 8
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__aarch64__)
  return vrndnq_f32(x);
#else
  constexpr float kWhole = 0x1p23f;  // every float from here up is
  const Vec size = absolute(x);
  return with_sign_of(size < kWhole ? (size + kWhole) - kWhole : size, x);
#endif
}

inline Vec square_root(Vec x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// Lane `i` is lane `choose(i)` of `a` and `b` side by side.
template <class Choose>
inline Vec shuffled(Vec a, Vec b, Choose) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, Choose{}(kLane)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

// `a * b + c`, always fused if the CPU can. A compiler may fuse it in one shape of tile and not in
// another, and a result would then depend on how the threads had shared the rows.
inline Vec multiply_add(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif FERRULE_LANES == 8
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// `sum += a * b`, in the sum's own register. GCC otherwise gives a sum the register of a factor
// that it has finished with, and a loop then spends instructions on moving its sums back.
[[gnu::always_inline]] inline void accumulate(Vec& sum, Vec a, Vec b) {
#if defined(__AVX512F__) || FERRULE_LANES == 8
  Vec held = sum;
  asm("vfmadd231ps %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
  sum = held;
#else
  sum = multiply_add(a, b, sum);
#endif
}

// Keeps the compiler from fusing the product that gives `x` with a sum that takes it.
inline Vec unfused(Vec x) {
#if defined(__AVX512F__) || (defined(__x86_64__) && FERRULE_LANES <= 8)
  asm("" : "+v"(x));
#elif defined(__aarch64__)
  asm("" : "+w"(x));
#else
  asm("" : "+m"(x));
#endif
  return x;
}

// Folds the lanes in halves with `combine`, which leaves the result in every lane.
template <int kDistance = kLanes / 2, class Combine>
inline float fold_lanes(Vec x, Combine combine) {
  if constexpr (kDistance == 0) {
    return x[0];
  } else {
    const Vec swapped = shuffled(x, x, [](int lane) { return lane ^ kDistance; });
    return fold_lanes<kDistance / 2>(combine(x, swapped), combine);
  }
}

inline float sum_lanes(Vec x) {
  return fold_lanes(x, [](Vec a, Vec b) { return a + b; });
}

}  // namespace ferrule::cpu::FERRULE_ISA
