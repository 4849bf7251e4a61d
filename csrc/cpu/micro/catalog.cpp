#include "cpu/micro/catalog.h"

#include <iterator>
#include <stdexcept>

#include "generated/catalog_entries.h"  // kAllRoutines and kAllMicrokernels, from CMakeLists.txt

namespace ferrule::cpu {
namespace {

using namespace platform;

struct InstructionSet {
  std::string_view name;
  Features own;  // it also allows those of the sets before it
};

constexpr InstructionSet kSets[] = {
    {"baseline", 0},
    {"neon_dot", kNeonDot},
    {"neon_bf16", kNeonBf16},
    {"avx2", kAvx2},
    {"avx_vnni", kAvxVnni},
    {"avx512", kAvx512},
    {"avx512_vnni", kAvx512Vnni},
    {"avx512_bf16", kAvx512Bf16},
    {"amx", kAmx},
};

Features available() {
  const Features real = cpu_features();
  return FERRULE_EMULATE && (real & kAvx2) ? real | kAvx512 | kAvx512Bf16 | kAmx : real;
}

Features allowed_by(std::string_view name) {
  Features allowed = kSpareAdders | kIntegerMultipliers;
  std::string names;
  for (const InstructionSet& set : kSets) {
    allowed |= set.own;
    if (set.name == name) return allowed;
    names.append(names.empty() ? "" : ", ").append(set.name);
  }
  if (!name.empty()) throw std::invalid_argument("must be one of " + names);
  return allowed;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : kSets) {
    if ((set.own & ~available()) == 0) names.emplace_back(set.name);
  }
  return names;
}

Catalog::Catalog(std::string_view instruction_set, Features pretend)
    : features_((available() | pretend) & allowed_by(instruction_set)) {}

const Routines& Catalog::routines() const {
  const Routines* best = nullptr;
  for (const Routines* routines : kAllRoutines) {
    if ((routines->needs & ~features_) == 0) best = routines;
  }
  return *best;
}

const Microkernel* Catalog::find(DType left,
                                 const std::function<bool(const Microkernel&)>& accepts) const {
  for (size_t i = std::size(kAllMicrokernels); i-- > 0;) {
    const Microkernel& kernel = *kAllMicrokernels[i];
    if (kernel.left != left || (kernel.needs & ~features_) != 0) continue;
    if (accepts && !accepts(kernel)) continue;
    if (!(kernel.needs & kAmx) || FERRULE_EMULATE || enable_amx()) return &kernel;
  }
  return nullptr;
}

}  // namespace ferrule::cpu
