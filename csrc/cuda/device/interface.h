// What the host and the kernels agree on. The other headers in this folder are for the GPU alone:
// they are installed as text, and NVRTC compiles them with every function taken as a device
// function.
#pragma once

#include "scalar/standard.h"

namespace ferrule::cuda {

constexpr int kThreads = 256;  // in every block

// A kernel's one parameter: the words named here, its operands' addresses, and then its sizes.
template <int kCount>
struct Words {
  int64_t at[kCount];
};

enum Word { kFaultWord, kSiteWord, kRandomKeyWord, kFirstOperandWord };

// The first thing that a run's kernels found wrong with their data. They go on without touching
// memory that is not theirs, and the host throws when it next waits.
struct Fault {
  enum Kind : uint32_t { kNone, kIndexOutOfRange, kDivisionByZero };

  uint32_t kind;
  int32_t site;
  int64_t index, size;
};

// What `kFaultWord` points to. The thread that claims it writes the Fault straight to the host's
// memory, so a clean run copies nothing. The claim is on the device, where atomics are sure to
// work.
struct FaultSlot {
  uint32_t is_claimed;
  Fault* record;
};

}  // namespace ferrule::cuda
