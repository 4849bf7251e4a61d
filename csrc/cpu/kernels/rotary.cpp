// Rotary embedding, a few rows at a time. A result in 16 bits is rounded from the scratch memory.
#include "cpu/fusion/functions.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/strided_iterator.h"

namespace ferrule::cpu {

Kernel make_rotary(Loader& loader, const Attributes& attributes) {
  return [&routines = loader.catalog.routines(), interleaved = attributes.flag("interleaved"),
          doubled = attributes.flag("doubled")](const Signature& signature) {
    constexpr int64_t kRows = 16;
    const Layout& result = signature.operands[0];
    const Rotation rotation = {.width = result.shape.back(),
                               .pairs = signature.parameters[0],
                               .interleaved = interleaved,
                               .doubled = doubled};
    StridedIterator outer(signature.operands, 0, result.rank() - 1);
    const StridedIterator::Axis rows = outer.pop_innermost();
    const int64_t blocks = ceil_div(rows.size, kRows), size = size_of(result.dtype);
    const ElementLoop round = result.dtype == DType::kFloat32
                                  ? nullptr
                                  : cast_loop(routines, DType::kFloat32, result.dtype);

    const auto rotate = [=, &routines](const Frame& frame, int64_t block, int thread) {
      const StridedIterator::Offsets offsets = outer.offsets(block / blocks);
      const int64_t row = block % blocks * kRows, count = std::min(kRows, rows.size - row);
      const auto strip = [&](size_t i, int64_t bytes = sizeof(float)) {
        return Strip{frame.data[i] + (offsets[i] + row * rows.strides[i]) * bytes, rows.strides[i],
                     1};
      };
      const Strip rounded[] = {strip(0, size), {frame.scratch(thread), rotation.width, 1}};
      const Strip strips[] = {rounded[round != nullptr], strip(1), strip(2), strip(3)};
      routines.rotate(rotation, strips, count);
      if (round) round(rounded, count, rotation.width);
    };
    const int64_t items = outer.count() * blocks;
    const int64_t cycles = std::min(kRows, rows.size) * rotation.width / 2;
    return Launch{[=](const Frame& frame) {
                    frame.for_ranges(items, cycles, [&](int64_t begin, int64_t end, int thread) {
                      for (int64_t block = begin; block < end; ++block)
                        rotate(frame, block, thread);
                    });
                  },
                  round ? kRows * rotation.width * size_of(DType::kFloat32) : 0};
  };
}

}  // namespace ferrule::cpu
