// The part of CUDA C++ that the stand-in has. Every source is compiled after this header.
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "intrinsics.h"

#define __global__ __attribute__((visibility("default")))
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one at a time, so they can all use the same storage.
#define __shared__ static

#define threadIdx (standin::standin_thread_index())
#define blockIdx (standin::standin_block_index())
#define gridDim (standin::standin_grid_size())

// These are always inlined, so that the driver can tell one call site from another.
#define STANDIN_INTRINSIC [[gnu::always_inline]] inline

STANDIN_INTRINSIC int __syncthreads_or(int predicate) {
  return standin::standin_meet(standin::Meeting::barrier, ~0u, predicate, 0);
}

STANDIN_INTRINSIC void __syncthreads() { __syncthreads_or(0); }

STANDIN_INTRINSIC void __syncwarp(unsigned mask = ~0u) {
  standin::standin_meet(standin::Meeting::warp_barrier, mask, 0, 0);
}

STANDIN_INTRINSIC unsigned __shfl_sync(unsigned mask, std::same_as<unsigned> auto value, int lane) {
  return standin::standin_meet(standin::Meeting::shuffle, mask, value, lane);
}

STANDIN_INTRINSIC unsigned __shfl_xor_sync(unsigned mask, std::same_as<unsigned> auto value,
                                           int lanes) {
  return standin::standin_meet(standin::Meeting::shuffle_xor, mask, value, lanes);
}

STANDIN_INTRINSIC unsigned __shfl_up_sync(unsigned mask, std::same_as<unsigned> auto value,
                                          unsigned distance) {
  return standin::standin_meet(standin::Meeting::shuffle_up, mask, value, distance);
}

STANDIN_INTRINSIC unsigned __shfl_down_sync(unsigned mask, std::same_as<unsigned> auto value,
                                            unsigned distance) {
  return standin::standin_meet(standin::Meeting::shuffle_down, mask, value, distance);
}

STANDIN_INTRINSIC int __any_sync(unsigned mask, int predicate) {
  return standin::standin_meet(standin::Meeting::any, mask, predicate, 0);
}

namespace ferrule::cuda::ptx {

template <standin::Operands kType>
void mma(float (&sums)[2][2], const uint32_t (&left)[4], uint32_t right0, uint32_t right1) {
  standin::standin_mma(kType, sums[0], left, right0, right1);
}

constexpr auto mma_float16 = mma<standin::Operands::float16>;
constexpr auto mma_bfloat16 = mma<standin::Operands::bfloat16>;
constexpr auto mma_tf32 = mma<standin::Operands::tf32>;

// Each lane reads the row that it names, so that the access is checked.
template <bool kTransposed>
void ldmatrix(uint32_t (&words)[4], const void* row) {
  const __uint128_t own = *static_cast<const __uint128_t*>(row);
  standin::standin_share_rows(words, reinterpret_cast<const unsigned*>(&own), kTransposed);
}

constexpr auto load_matrices = ldmatrix<false>;
constexpr auto load_matrices_transposed = ldmatrix<true>;

inline float exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

}  // namespace ferrule::cuda::ptx

namespace standin {

template <class T, class... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);

// A thread gives way only where it meets others, so a plain update is atomic.
template <class T, class Update>
[[gnu::no_sanitize("thread")]] T update(T* address, Update next) {
  standin_check_atomic(address, sizeof(T));
  const T old = *address;
  *address = next(old);
  return old;
}

}  // namespace standin

template <standin::OneOf<int, unsigned, unsigned long long> T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return standin::update(address, [=](T old) { return old == expected ? value : old; });
}

template <standin::OneOf<int, unsigned, long long, unsigned long long> T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return standin::update(address, [=](T old) { return old < value ? value : old; });
}

template <standin::OneOf<int, unsigned, unsigned long long, float, double> T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return standin::update(address, [=](T old) { return old + value; });
}
