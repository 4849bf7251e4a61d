// A strided copy goes by blocks whose columns run along the result's densest axis and whose rows
// run along the source's, so that a transpose uses every cache line that it touches on both sides.
#include "cpu/fusion/functions.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/block_copy.h"
#include "cpu/tensor/strided_iterator.h"

namespace ferrule::cpu {
namespace {

Launch rounding_copy(const Routines& routines, const Signature& signature) {
  const Layout& result = signature.operands[0];
  const ElementLoop round = cast_loop(routines, DType::kFloat32, result.dtype);
  const int64_t columns = result.shape.back();
  StridedIterator outer(signature.operands, 0, result.rank() - 1);
  const StridedIterator::Axis rows = outer.pop_innermost();
  return {[=](const Frame& frame) {
    frame.for_ranges(outer.count() * rows.size, columns / 4 + 1, [&](int64_t at, int64_t end, int) {
      for (int64_t count; at < end; at += count) {
        const StridedIterator::Offsets offsets = outer.offsets(at / rows.size);
        const int64_t row = at % rows.size;
        count = std::min(rows.size - row, end - at);
        convert_block(round, frame.operand<uint16_t>(0) + offsets[0] + row * rows.strides[0],
                      rows.strides[0], frame.operand<float>(1) + offsets[1] + row * rows.strides[1],
                      rows.strides[1], count, columns);
      }
    });
  }};
}

}  // namespace

Kernel make_copy(Loader& loader, const Attributes&) {
  return [&routines = loader.catalog.routines()](const Signature& signature) {
    if (signature.operands[0].dtype != signature.operands[1].dtype)
      return rounding_copy(routines, signature);
    constexpr int64_t kBlock = 4096, kTransposedColumns = 32;  // elements
    StridedIterator outer(signature.operands, 0, signature.operands[0].rank());
    const StridedIterator::Axis columns = outer.pop_densest(0);
    const bool transposes = std::abs(columns.strides[1]) > 1;
    const StridedIterator::Axis rows = outer.pop_densest(transposes ? 1 : 0);
    const int64_t width = std::min(
        columns.size, transposes ? std::max(kTransposedColumns, kBlock / rows.size) : kBlock);
    const int64_t height = std::min(rows.size, kBlock / width);
    const int64_t across = ceil_div(columns.size, width), down = ceil_div(rows.size, height);
    const int64_t size = size_of(signature.operands[0].dtype);
    // Blocks that are small, as when pixels are repeated, are taken in layers.
    const StridedIterator::Axis layers =
        across * down == 1 ? outer.pop_innermost() : StridedIterator::Axis{};
    const int64_t depth = std::clamp<int64_t>(kBlock / (width * height), 1, layers.size);
    const int64_t deep = ceil_div(layers.size, depth);

    return Launch{[=](const Frame& frame) {
      frame.for_ranges(
          outer.count() * deep * down * across, depth * (width * height / 2 + 20),
          [&](int64_t begin, int64_t end, int) {
            for (int64_t block = begin; block < end; ++block) {
              const int64_t column = block % across * width, row = block / across % down * height;
              const auto [rest, stack] = std::div(block / across / down, deep);
              const StridedIterator::Offsets offsets = outer.offsets(rest);
              for (int64_t layer = stack * depth;
                   layer < std::min((stack + 1) * depth, layers.size); ++layer) {
                const auto corner = [&](size_t i) {
                  return frame.data[i] + (offsets[i] + layer * layers.strides[i] +
                                          row * rows.strides[i] + column * columns.strides[i]) *
                                             size;
                };
                copy_block(corner(0), {rows.strides[0], columns.strides[0]}, corner(1),
                           {rows.strides[1], columns.strides[1]}, std::min(height, rows.size - row),
                           std::min(width, columns.size - column), size);
              }
            }
          });
    }};
  };
}

}  // namespace ferrule::cpu
