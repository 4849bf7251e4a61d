// A product as matmul and convolution pose it, whichever method then computes it.
#pragma once

#include "cpu/fusion/epilogue.h"
#include "cpu/gemm/driver.h"
#include "cpu/gemm/packing.h"

namespace ferrule::cpu {

// The results of a batch lie one below another. Groups lie side by side, in the result and in each
// segment of the left matrix's rows. The other sizes are those of one product.
struct GemmShape {
  int64_t batch, groups, rows, columns, segments, depth;

  int64_t total_depth() const { return segments * depth; }
};

// The rows of the kernel's operand 1. `data` is its first element.
class LeftMatrix {
 public:
  virtual ~LeftMatrix() = default;

  // Fills `pointers[segment * block.rows + r]`, for the first group of a matrix of the batch.
  virtual void locate(const std::byte* data, RowBlock block, const void** pointers) const = 0;

  // Copies rows of bytes, made unsigned, for one product. What is padding gets `fill`.
  //
  // Bytes are copied for a small part of what multiplying them costs, and that gives AMX the even
  // stride that it needs, whatever the window and the depth.
  virtual void gather(const uint8_t* data, RowBlock block, uint8_t fill, uint8_t* rows,
                      int64_t stride) const = 0;

  // What `locate` gives for a segment that need not be multiplied, and about what share of the
  // segments is left to tiles of so many rows.
  virtual const void* padding() const { return nullptr; }
  virtual double density(int64_t /*tile_rows*/) const { return 1; }
};

struct Problem {
  GemmShape shape;
  std::unique_ptr<const LeftMatrix> left;
  Panels right;  // numbered by batch and then by group
  Epilogue::Planned epilogue;
  const Routines& routines;
  const Microkernel& kernel;  // the plain one for its types
  bool skips_zeros;           // whether the left matrix may have many, and the right one is finite
};

// Holds what a microkernel needs of the calling thread.
class MicrokernelScope {
 public:
  explicit MicrokernelScope(const Microkernel& kernel) : kernel_(kernel) {
    if (kernel_.enter) kernel_.enter();
  }
  MicrokernelScope(const MicrokernelScope&) = delete;
  ~MicrokernelScope() {
    if (kernel_.leave) kernel_.leave();
  }

 private:
  const Microkernel& kernel_;
};

// The right matrix's depth, cut short enough that a block's part stays in the L2 cache. A pass is
// whole segments, or a part of one. Each is summed on its own, so rounding errors grow slowly.
class Passes {
 public:
  struct Pass {
    int64_t segment, segments, start, depth;  // the last two within a segment
    int64_t panel_row;

    int64_t total_depth() const { return segments * depth; }
  };

  Passes(int64_t segments, int64_t depth, int64_t longest = kLongestPass, int64_t unit = 1)
      : segments_(segments),
        depth_(depth),
        pass_depth_(round_up(even_part(std::max<int64_t>(depth, 1), longest), unit)),
        parts_(ceil_div(std::max<int64_t>(depth, 1), pass_depth_)),
        pass_segments_(parts_ > 1 ? 1 : even_part(segments, longest / pass_depth_)),
        count_(ceil_div(segments, pass_segments_) * parts_) {}

  int64_t count() const { return count_; }

  // None is longer than the first.
  Pass operator[](int64_t index) const {
    const int64_t outer = parts_ == 1 ? index : index / parts_;
    const int64_t segment = outer * pass_segments_, start = (index - outer * parts_) * pass_depth_;
    return {segment, std::min(pass_segments_, segments_ - segment), start,
            std::min(pass_depth_, depth_ - start), segment * depth_ + start};
  }

 private:
  int64_t segments_, depth_, pass_depth_, parts_, pass_segments_, count_;
};

}  // namespace ferrule::cpu
