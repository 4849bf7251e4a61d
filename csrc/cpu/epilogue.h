// What a matrix product or a convolution does to its sums before they leave the cache.
#pragma once

#include <optional>

#include "cpu/fused.h"

namespace ferrule::cpu {

// In order, each optional: add a bias to each column, add a tensor laid out like the result, clamp
// (these three in registers), and run a FusedProgram. The kernel's operands are its result, two of
// its own, and then those that these steps read. The attributes, besides the program's, are
// has_bias, has_addend, clamps, low and high.
class Epilogue {
 public:
  Epilogue(const Routines& routines, const Attributes& attributes);

  // The epilogue for a result of a known layout, which is seen as a matrix by its last axis.
  class Planned {
   public:
    bool has_program() const { return loop_.has_value(); }
    int64_t scratch_bytes() const { return loop_ ? loop_->scratch_bytes() : 0; }

    // The block of the result that starts at a row and column.
    Output output(const Frame& frame, int64_t row, int64_t column, int64_t columns) const;

    // Runs the program on a region whose sums are complete.
    void finish(const Frame& frame, std::byte* scratch, FusedLoop::Region region) const;

   private:
    friend class Epilogue;

    Output prototype_;
    bool has_bias_, has_addend_;
    std::optional<FusedLoop> loop_;
  };

  Planned plan(const Signature& signature) const;

 private:
  std::shared_ptr<const FusedProgram> program_;
  bool has_bias_, has_addend_, clamps_;
  float low_, high_;
};

}  // namespace ferrule::cpu
