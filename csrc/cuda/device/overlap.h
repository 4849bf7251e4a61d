// Programmatic dependent launch, which hides the time that a kernel takes to start.
#pragma once

#include "cuda/device/interface.h"

namespace ferrule::cuda {

// Every kernel calls this before it touches memory. It lets the next kernel's blocks be scheduled,
// and then waits until the kernel ahead has ended and its writes can be seen. As none ends without
// having waited, the order of the stream holds from one end to the other.
inline void await_turn() {
#ifdef __CUDA_ARCH__
  if constexpr (__CUDA_ARCH__ >= 10 * kOverlappingCapability) {
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
  }
#endif
}

}  // namespace ferrule::cuda
