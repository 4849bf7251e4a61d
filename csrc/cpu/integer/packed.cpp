// Floats times weights that stay compressed.
//
// A few rows, as in decoding, are bound by reading the weights, which are expanded in registers.
// For more rows, a pass of a panel is expanded into the cache, and goes to the float microkernel.
#include "cpu/epilogue.h"
#include "cpu/integer/kernels.h"
#include "cpu/integer/sets.h"
#include "cpu/scratch.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kPass = 256;      // rows of a panel that are expanded at once: whole words
constexpr int64_t kMostRows = 192;  // that share an expansion
constexpr int64_t kRowsWorthOfExpanding = 4;

class PackedProduct {
 public:
  PackedProduct(const Routines& routines, const Attributes& attributes, const Signature& signature,
                Epilogue::Planned epilogue)
      : routines_(&routines),
        loops_(&loops_for(routines)),
        epilogue_(std::move(epilogue)),
        rows_(signature.operands[1], 0, signature.operands[1].rank() - 1),
        words_(signature.operands[2]),
        scales_(signature.operands.end()[-2]),
        zeros_(signature.operands.back()),
        bits_(attributes.get<int64_t>("bits")),
        block_(attributes.get<int64_t>("block")),
        depth_(signature.operands[1].shape.back()),
        columns_(signature.operands[0].shape.back()),
        row_blocks_(ceil_div(rows_.count(), kMostRows)) {
    for (const Layout* panels : {&words_, &scales_, &zeros_}) {
      if (panels->shape.back() != routines.panel_width)
        throw std::logic_error("compressed weights are not in whole panels");
    }
  }

  int64_t scratch_bytes() const { return carve(nullptr).bytes; }

  void run(const Frame& frame) const {
    const int64_t panels = words_.shape[0], total = rows_.count();
    const int64_t cycles =
        (total / row_blocks_ + kRowsWorthOfExpanding) * depth_ * routines_->panel_width / 32;
    frame.for_ranges(row_blocks_ * panels, cycles, [&](int64_t begin, int64_t end, int thread) {
      const Scratch scratch = carve(frame.scratch(thread));
      for (int64_t item = begin; item < end; ++item) {
        const int64_t block = item / panels, row = total * block / row_blocks_;
        const int64_t rows = total * (block + 1) / row_blocks_ - row;
        for (int64_t r = 0; r < rows && (item == begin || item % panels == 0); ++r)
          scratch.pointers[r] = frame.operand<float>(1) + rows_.offsets(row + r)[0];
        multiply(frame, scratch, row, rows, item % panels);
      }
    });
  }

 private:
  struct Scratch {
    const float** pointers;
    float* expanded;
    std::byte* of_epilogue;
    int64_t bytes;
  };

  Scratch carve(std::byte* memory) const {
    Carver carver(memory);
    return {carver.take<const float*>(kMostRows),
            carver.take<float>(kPass * routines_->panel_width),
            carver.take<std::byte>(epilogue_.scratch_bytes()), carver.bytes()};
  }

  void multiply(const Frame& frame, const Scratch& scratch, int64_t row, int64_t rows,
                int64_t index) const {
    const size_t operands = frame.data.size() - 2;
    const PackedPanel panel = {frame.operand<uint32_t>(2) + index * words_.strides[0],
                               frame.operand<float>(operands) + index * scales_.strides[0],
                               frame.operand<float>(operands + 1) + index * zeros_.strides[0],
                               scales_.strides[1],
                               zeros_.strides[1],
                               bits_,
                               block_};
    const int64_t column = index * routines_->panel_width;
    const int64_t columns = std::min(routines_->panel_width, columns_ - column);
    const Output output = epilogue_.output(frame, row, column, columns);
    if (rows <= kMostPackedRows) {
      loops_->multiply_packed({scratch.pointers, rows, rows, 1, 0}, depth_, panel, output);
    } else {
      for (int64_t k = 0; k < depth_; k += kPass) {
        const int64_t depth = std::min(kPass, depth_ - k);
        Output part = output;
        if (k + depth < depth_) part.addend = nullptr, part.clamps = false;
        loops_->expand_panel(panel, k, depth, scratch.expanded);
        routines_->multiply_panel({{scratch.pointers, rows, rows, 1, k},
                                   depth,
                                   scratch.expanded,
                                   routines_->panel_width,
                                   {scratch.expanded, 0},
                                   k > 0,
                                   part});
      }
    }
    Frame of_epilogue = frame;
    of_epilogue.data = frame.data.first(operands);
    epilogue_.finish(of_epilogue, scratch.of_epilogue, {row, rows, column, columns});
  }

  const Routines* routines_;
  const Loops* loops_;
  Epilogue::Planned epilogue_;
  Nest rows_;
  Layout words_, scales_, zeros_;
  int64_t bits_, block_, depth_, columns_, row_blocks_;
};

}  // namespace

Kernel make_packed_matmul(const Routines& routines, const Attributes& attributes) {
  return [&routines, attributes,
          epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    Signature of_epilogue = signature;
    of_epilogue.operands.resize(signature.operands.size() - 2);
    const PackedProduct product(routines, attributes, signature, epilogue.plan(of_epilogue));
    return Launch{[product](const Frame& frame) { product.run(frame); }, product.scratch_bytes()};
  };
}

}  // namespace ferrule::cpu
