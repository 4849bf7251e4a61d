// A constant that a kernel takes as an attribute, and so may lay out as it likes when it is loaded.
#pragma once

#include <functional>
#include <map>

#include "runtime/datum.h"
#include "runtime/layout.h"

namespace ferrule {

// It is held once for each layout that is asked for. The plain elements are let go at the first,
// and from then on are recovered from that. Only loading changes it, on one thread.
class Weights {
 public:
  // The plain side of both functions has the weights' shape, and any strides. If it `is_spent`, its
  // memory may be given back during the packing.
  struct Packing {
    Dims key;  // equal for equal layouts
    int64_t bytes;
    std::function<void(const Layout& layout, std::byte* plain, bool is_spent, std::byte* packed)>
        pack;
    std::function<void(const std::byte* packed, const Layout& layout, std::byte* plain)> unpack;
    std::function<void(const std::byte* packed, int64_t column, std::byte* plain)> unpack_column;
  };

  // `is_alone` says whether, by now, nothing else can read the elements.
  Weights(Layout layout, Memory elements, std::function<bool()> is_alone = {})
      : layout_(std::move(layout)), plain_(std::move(elements)), is_alone_(std::move(is_alone)) {}

  const Layout& layout() const { return layout_; }

  // Writes the plain elements to a tensor of their type and shape.
  void copy_to(const Layout& layout, std::byte* target) const;

  // Writes one column of a matrix that has been packed, densely.
  void copy_column(int64_t column, std::byte* target) const { recover_column_(column, target); }

  Memory packed(const Packing& packing, WeightStore& store);
  int64_t packed_bytes() const { return packed_bytes_; }

 private:
  Layout layout_;
  Memory plain_;
  std::function<bool()> is_alone_;
  std::map<Dims, Memory> packed_;
  std::function<void(const Layout&, std::byte*)> recover_;
  std::function<void(int64_t, std::byte*)> recover_column_;
  int64_t packed_bytes_ = 0;
};

}  // namespace ferrule
