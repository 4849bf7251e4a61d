// The PTX instructions that CUDA C++ has no word for, all of compute capability 8.0. A test that
// runs kernels on the host brings its own.
#pragma once

#include "scalar/casts.h"

#ifdef __CUDACC_RTC__

namespace ferrule::cuda::ptx {

// A warp's 16 x 8 sums, plus a left matrix times a right one. NVIDIA's PTX manual shows which
// elements each lane holds, under "Matrix Fragments for mma.m16n8k16" and "mma.m16n8k8".
#define FERRULE_MMA(name, shape, type)                                                       \
  inline void name(float (&sums)[2][2], const uint32_t (&left)[4], uint32_t right0,          \
                   uint32_t right1) {                                                        \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type                              \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"               \
        : "+f"(sums[0][0]), "+f"(sums[0][1]), "+f"(sums[1][0]), "+f"(sums[1][1])             \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right0), "r"(right1)); \
  }

FERRULE_MMA(mma_float16, "m16n8k16", "f16")
FERRULE_MMA(mma_bfloat16, "m16n8k16", "bf16")
FERRULE_MMA(mma_tf32, "m16n8k8", "tf32")

// Four 8 x 8 matrices of 16-bit elements, from shared memory. Each lane names one of their rows.
#define FERRULE_LDMATRIX(name, modifier)                                                        \
  inline void name(uint32_t (&words)[4], const void* row) {                                     \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])               \
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))                    \
                 : "memory");                                                                   \
  }

FERRULE_LDMATRIX(load_matrices, "")
FERRULE_LDMATRIX(load_matrices_transposed, ".trans")

// To within two units in the last place, with subnormal results flushed to 0.
inline float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace ferrule::cuda::ptx

#endif
