// What the processor can do. It defines no function, so any instruction set may include this.
#pragma once

#include <cstdint>

namespace ferrule::platform {

using Features = uint32_t;

// Each is reported only if the system also saves its registers.
enum Feature : Features {
  kAvx2 = 1 << 0,  // with FMA and F16C
  kAvxVnni = 1 << 1,
  kAvx512 = 1 << 2,  // F, DQ, BW and VL
  kAvx512Vnni = 1 << 3,
  kAmx = 1 << 4,          // for both bytes and bfloat16; see `enable_amx`
  kSpareAdders = 1 << 5,  // vectors are added in other units than they are multiplied in
  kNeonDot = 1 << 6,
  kAvx512Bf16 = 1 << 7,
  kNeonBf16 = 1 << 8,
  kIntegerMultipliers = 1 << 9,  // AVX2 multiplies two vectors of integers in each cycle
};

Features cpu_features();

// Of one core.
int64_t l2_cache_bytes();

// Whether the system lets this process use AMX. Linux must be asked. Its consent holds for every
// thread and for forked children, and raises the least size of a signal stack. So it refuses if
// some thread has a smaller one, and should be asked only when a model has a use for it.
bool enable_amx();

}  // namespace ferrule::platform
