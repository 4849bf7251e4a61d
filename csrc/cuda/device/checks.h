#pragma once

#include "cuda/device/view.h"

namespace ferrule::cuda {

// Checks on data, which leave a Fault for the host.
class Checks {
 public:
  template <int kCount>
  explicit Checks(const Words<kCount>& words)
      : slot_(reinterpret_cast<FaultSlot*>(words.at[kFaultWord])),
        site_(static_cast<int32_t>(words.at[kSiteWord])) {}

  // The index counted from the front, or -1 if it is out of range.
  Index wrapped(Index index, Index size, bool from_end = true) const {
    if (index >= (from_end ? -size : 0) && index < size) return index < 0 ? index + size : index;
    report(Fault::kIndexOutOfRange, index, size);
    return -1;
  }

  template <std::integral T>
  T divisor(T x) const {
    if (x != 0) return x;
    report(Fault::kDivisionByZero, 0, 0);
    return 1;
  }

 private:
  void report(uint32_t kind, Index index, Index size) const {
    if (atomicCAS(&slot_->is_claimed, 0u, 1u) == 0) *slot_->record = {kind, site_, index, size};
  }

  FaultSlot* slot_;
  int32_t site_;
};

}  // namespace ferrule::cuda
