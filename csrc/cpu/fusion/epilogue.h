// What a product of any type does to its sums before they leave the cache.
#pragma once

#include <optional>

#include "cpu/fusion/program.h"

namespace ferrule::cpu {

// In order, each optional: add a bias to each column, add a tensor laid out like the result, scale
// what is negative by a slope for each column, apply a Gate, clamp (these five in registers, and
// for float sums only), and run a FusedProgram, which may end in another type. What these steps
// read are the kernel's last operands. The attributes, besides the program's, are has_bias,
// has_addend, has_slopes, clamps, low and high, and for a Gate its fields after "gate_". After a
// bfloat16 product, the addend and the result may be stored in that type.
class Epilogue {
 public:
  Epilogue(const Routines& routines, const Attributes& attributes);

  // The epilogue for a result of a known layout, which is seen as a matrix by its last axis.
  class Planned {
   public:
    bool has_program() const { return has_program_; }
    bool rounds() const { return prototype_.rounds; }  // to a result in bfloat16
    int64_t scratch_bytes() const { return loop_ ? loop_->scratch_bytes() : 0; }

    // For sums that are made in the result's own memory: its block from a row and column on.
    Output output(const Frame& frame, int64_t row, int64_t column, int64_t columns) const;

    // Runs the program on a region whose sums are complete. `sums` says where they are, if they are
    // not in the result.
    void finish(const Frame& frame, std::byte* scratch, Region region,
                const Strip* sums = nullptr) const;

   private:
    friend class Epilogue;

    Output prototype_;
    size_t first_;
    int64_t element_size_, addend_size_;
    bool has_bias_, has_addend_, has_slopes_, has_program_;
    std::optional<Gate> gate_;
    std::optional<FusedLoop> loop_;
  };

  size_t first_operand(const Signature& signature) const {
    return signature.operands.size() - (program_->operands() - 1) - has_bias_ - has_addend_ -
           has_slopes_;
  }

  Planned plan(const Signature& signature) const;

 private:
  std::shared_ptr<const FusedProgram> program_;
  bool has_bias_, has_addend_, has_slopes_, clamps_;
  float low_, high_;
  std::optional<Gate> gate_;
};

}  // namespace ferrule::cpu
