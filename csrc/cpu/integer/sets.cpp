#include "cpu/integer/sets.h"

#include <stdexcept>
#include <string>

#include "cpu/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ferrule::cpu {
namespace {

std::vector<const Multiplier*> detect() {
  std::vector<const Multiplier*> found = {&baseline::kMultiplier};
#if defined(__x86_64__)
  // Not every compiler's __builtin_cpu_supports knows of these.
  [[maybe_unused]] constexpr unsigned kAvxVnni = 1u << 4, kAvx512Vnni = 1u << 11;
  unsigned a = 0, c = 0, unused;
  __get_cpuid_count(7, 0, &unused, &unused, &c, &unused);
  __get_cpuid_count(7, 1, &a, &unused, &unused, &unused);
  for (const Routines* routines : available_routines()) {
    if (routines == &avx2::kRoutines) {
      found.push_back(&avx2::kMultiplier);
      if (a & kAvxVnni) found.push_back(&avx_vnni::kMultiplier);
    }
#if !FERRULE_EMULATE_AVX512
    if (routines == &avx512::kRoutines) {
      found.push_back(&avx512::kMultiplier);
      if (c & kAvx512Vnni) found.push_back(&avx512_vnni::kMultiplier);
      if (has_amx()) found.push_back(&amx::kMultiplier);
    }
#endif
  }
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found.push_back(&neon_dot::kMultiplier);
#endif
  return found;
}

}  // namespace

const Loops& loops_for([[maybe_unused]] const Routines& routines) {
#if defined(__x86_64__)
  if (&routines == &avx512::kRoutines) return avx512::kLoops;
  if (&routines == &avx2::kRoutines) return avx2::kLoops;
#endif
  return baseline::kLoops;
}

const std::vector<const Multiplier*>& available_multipliers() {
  static const std::vector<const Multiplier*> multipliers = detect();
  return multipliers;
}

const Multiplier& multiplier_named(std::string_view name) {
  for (const Multiplier* multiplier : available_multipliers()) {
    if (multiplier->name == name && (name != "amx" || enable_amx())) return *multiplier;
  }
  throw std::invalid_argument("this CPU cannot run " + std::string(name));
}

}  // namespace ferrule::cpu
