#include "platform/cpu.h"

#include <algorithm>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace ferrule::platform {
namespace {

constexpr int64_t kMinL2Bytes = 512 << 10;  // also the guess where the CPU does not say

#if defined(__x86_64__)

struct Leaf {
  unsigned a = 0, b = 0, c = 0, d = 0;

  explicit Leaf(unsigned leaf, unsigned subleaf = 0) {
    __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d);
  }
};

bool has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// The sets of registers that the system saves (XCR0).
unsigned saved_registers() {
  unsigned low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

// Not by `__builtin_cpu_supports`, which under some runtime libraries finds nothing.
Features detect_features() {
  constexpr unsigned kYmm = 0x06, kZmm = 0xe0, kZen3 = 0x19;
  constexpr unsigned kAvxVnniBit = 1u << 4, kBf16Bit = 1u << 5;
  constexpr unsigned kAmxBits = 1u << 22 | 1u << 24 | 1u << 25;
  const Leaf basic(1), extended(7);
  if (!has(basic.c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
      !has(extended.b, bit_AVX2 | bit_BMI) || !has(saved_registers(), kYmm)) {
    return 0;
  }
  Features found = kAvx2;
  const unsigned family = (basic.a >> 8 & 0xf) + (basic.a >> 20 & 0xff);
  const unsigned vendor = Leaf(0).b;
  const bool is_amd = vendor == signature_AMD_ebx;
  const bool is_from_skylake = vendor == signature_INTEL_ebx && has(extended.b, bit_CLFLUSHOPT);
  if (is_from_skylake || (is_amd && family >= kZen3)) found |= kIntegerMultipliers;
  if (is_amd && family >= kZen3) found |= kSpareAdders;
  if (has(Leaf(7, 1).a, kAvxVnniBit)) found |= kAvxVnni;
  if (!has(extended.b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) ||
      !has(saved_registers(), kZmm)) {
    return found;
  }
  found |= kAvx512;
  if (has(extended.c, bit_AVX512VNNI)) found |= kAvx512Vnni;
  if (has(Leaf(7, 1).a, kBf16Bit)) found |= kAvx512Bf16;
  if (has(extended.d, kAmxBits)) found |= kAmx;
  return found;
}

int64_t detect_l2_bytes() { return int64_t{Leaf(0x8000'0006).c >> 16} << 10; }

#elif defined(__APPLE__)

bool is_set(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
}

Features detect_features() {
  Features found = 0;
  if (is_set("hw.optional.arm.FEAT_DotProd")) found |= kNeonDot;
  if (is_set("hw.optional.arm.FEAT_BF16")) found |= kNeonBf16;
  return found;
}

int64_t detect_l2_bytes() { return 0; }  // a cluster of cores shares one

#else

Features detect_features() {
  Features found = 0;
#if defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long kBf16Bit = 1 << 14;  // HWCAP2_BF16, which older headers lack
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found |= kNeonDot;
  if (getauxval(AT_HWCAP2) & kBf16Bit) found |= kNeonBf16;
#endif
  return found;
}

int64_t detect_l2_bytes() { return 0; }

#endif

}  // namespace

// Each is found once, since a virtual machine is slow to answer.
Features cpu_features() {
  static const Features features = detect_features();
  return features;
}

int64_t l2_cache_bytes() {
  static const int64_t bytes = std::max(detect_l2_bytes(), kMinL2Bytes);
  return bytes;
}

bool enable_amx() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  return (cpu_features() & kAmx) && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace ferrule::platform
