// Where the blocks of a segment lie in its arena: its temporaries and its launches' workspaces.
//
// A layout gives each block a capacity, and serves any sizes that fit. The first is exact, which is
// all that a model with steady sizes ever needs. When sizes change, the blocks that changed get
// room to grow, so a length that rises by one at a time needs only logarithmically many layouts.
#pragma once

#include <span>

#include "runtime/sizes.h"

namespace ferrule {

// A block's lifetime begins or ends. Blocks whose lifetimes do not overlap may share memory.
struct LifetimeEvent {
  int block;
  bool begins;
};

class ArenaLayout {
 public:
  // Takes time linear in the events, times the gaps that are open at once. Throws std::bad_alloc if
  // no arena could be large enough.
  ArenaLayout(std::span<const LifetimeEvent> events, Dims capacities);

  // Whether each block holds its size, without wasting much more than that.
  bool suits(std::span<const int64_t> sizes) const;

  // The capacities for a layout that replaces this one, which last served `before`.
  Dims next_capacities(std::span<const int64_t> before, std::span<const int64_t> sizes) const;

  int64_t offset(int block) const { return offsets_[block]; }
  int64_t bytes() const { return bytes_; }

 private:
  Dims capacities_, offsets_;
  int64_t bytes_ = 0;
};

}  // namespace ferrule
