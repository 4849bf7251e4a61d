#include "cpu/isa.h"

#include <stdexcept>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace ferrule::cpu {
namespace {

#if defined(__x86_64__)
// Not every compiler's __builtin_cpu_supports knows of it.
bool has_f16c() {
  unsigned a, b, c, d;
  return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#endif

std::vector<const Routines*> detect() {
  std::vector<const Routines*> found = {&baseline::kRoutines};
#if defined(__x86_64__)
  // These also ask whether the operating system saves the wider registers.
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  if (!has_avx2) return found;
  found.push_back(&avx2::kRoutines);
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 || FERRULE_EMULATE_AVX512) found.push_back(&avx512::kRoutines);
#endif
  return found;
}

}  // namespace

const std::vector<const Routines*>& available_routines() {
  static const std::vector<const Routines*> routines = detect();
  return routines;
}

const Routines& routines_named(std::string_view name) {
  for (const Routines* routines : available_routines()) {
    if (routines->name == name) return *routines;
  }
  throw std::invalid_argument("this CPU cannot run " + std::string(name));
}

bool has_spare_adders() {
#if defined(__x86_64__)
  static const bool found = [] {
    constexpr unsigned kZen5 = 0x1a;
    unsigned a, b, c, d;
    if (!__builtin_cpu_is("amd") || !__get_cpuid(1, &a, &b, &c, &d)) return false;
    return (a >> 8 & 0xf) + (a >> 20 & 0xff) >= kZen5;  // the family, and its extension
  }();
  return found;
#else
  return false;
#endif
}

bool has_amx() {
#if defined(__x86_64__) && !FERRULE_EMULATE_AVX512
  static const bool found = [] {  // once, since a virtual machine is slow to answer
    constexpr unsigned kBfloat16 = 1u << 22, kTiles = 1u << 24, kBytes = 1u << 25;
    constexpr unsigned kAll = kBfloat16 | kTiles | kBytes;
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & kAll) == kAll;
  }();
  return found && available_routines().back() == &avx512::kRoutines;
#else
  return false;
#endif
}

bool enable_amx() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  return has_amx() && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace ferrule::cpu
