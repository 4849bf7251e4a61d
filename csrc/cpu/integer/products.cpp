// Matrix products and convolutions of codes, and the packing of their right sides.
#include <cstring>

#include "cpu/block_copy.h"
#include "cpu/integer/gemm.h"
#include "cpu/integer/kernels.h"
#include "cpu/integer/patches.h"
#include "cpu/integer/sets.h"

namespace ferrule::cpu {
namespace {

enum Operand : size_t { kResult, kLeft, kRight, kLeftZero, kRightZero, kFirstOfChain };

constexpr int64_t kQuad = 4, kWidestPanel = 64;

const Multiplier& multiplier_of(const Attributes& attributes) {
  return multiplier_named(attributes.get<std::string>("multiplier"));
}

// Some columns of a matrix [segments, depth, columns].
struct Unpacked {
  const uint8_t* data;
  int64_t segments, depth, columns, segment_step;
  Steps steps;
  uint8_t flip;
};

void pack_panel(const Multiplier& multiplier, Unpacked source, uint8_t* panel) {
  const int64_t width = multiplier.panel_width, depth = source.segments * source.depth;
  const int64_t bytes = round_up(depth, multiplier.depth_unit) * width;
  uint32_t sums[kWidestPanel] = {};
  std::memset(panel, 0, bytes);
  for (int64_t k = 0, segment = 0, within = 0; k < depth; k += kQuad) {
    const uint8_t* rows[kQuad];
    uint32_t present = 0;
    for (int64_t i = 0; i < kQuad; ++i) {
      rows[i] = source.data;
      if (k + i >= depth) continue;
      rows[i] += segment * source.segment_step + within * source.steps.row;
      present |= 0xffu << 8 * i;
      if (++within == source.depth) within = 0, ++segment;
    }
    uint32_t quads[kWidestPanel];
    for (int64_t c = 0, at = 0; c < source.columns; ++c, at += source.steps.column)
      quads[c] = rows[0][at] | rows[1][at] << 8 | rows[2][at] << 16 | uint32_t{rows[3][at]} << 24;
    for (int64_t c = 0; c < source.columns; ++c) {
      quads[c] = (quads[c] ^ source.flip * 0x0101'0101u) & present;
      for (int i = 0; i < kQuad; ++i) sums[c] += static_cast<int32_t>(quads[c] << 8 * i) >> 24;
    }
    std::memcpy(panel + k * width, quads, source.columns * sizeof *quads);
  }
  std::memcpy(panel + bytes, sums, width * sizeof *sums);
}

void read_zeros(const uint8_t* source, int64_t step, uint8_t flip, int64_t count, uint32_t* zeros) {
  for (int64_t i = 0; i < count; ++i) zeros[i] = static_cast<int8_t>(source[i * step] ^ flip);
}

bool varies(const Layout& layout, int first_axis) {
  for (int axis = first_axis; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] != 1 && layout.strides[axis] != 0) return true;
  }
  return false;
}

}  // namespace

Kernel make_pack_codes(const Routines&, const Attributes& attributes) {
  return [&multiplier = multiplier_of(attributes)](const Signature& signature) {
    const Layout& source = signature.operands[1];
    const int axis = source.rank() - 3;
    const Nest groups(source, 0, axis);
    const Unpacked matrix = {nullptr,
                             source.shape[axis],
                             source.shape[axis + 1],
                             source.shape[axis + 2],
                             source.strides[axis],
                             {source.strides[axis + 1], source.strides[axis + 2]},
                             flip_to_signed(source.dtype)};
    const int64_t width = multiplier.panel_width, panels = ceil_div(matrix.columns, width);
    const int64_t bytes = panel_bytes(multiplier, matrix.segments * matrix.depth);
    return Launch{[=, &multiplier](const Frame& frame) {
      frame.for_ranges(groups.count() * panels, bytes, [&](int64_t begin, int64_t end, int) {
        for (int64_t item = begin; item < end; ++item) {
          const int64_t column = item % panels * width;
          Unpacked part = matrix;
          part.data = frame.operand<uint8_t>(1) + groups.offsets(item / panels)[0] +
                      column * matrix.steps.column;
          part.columns = std::min(width, matrix.columns - column);
          pack_panel(multiplier, part, frame.operand<uint8_t>(0) + item * bytes);
        }
      });
    }};
  };
}

Kernel make_integer_matmul(const Routines& routines, const Attributes& attributes) {
  return [&loops = loops_for(routines), &multiplier = multiplier_of(attributes), attributes,
          chain = Chain(routines, attributes)](const Signature& signature) {
    const std::vector<Layout>& layouts = signature.operands;
    const Layout &result = layouts[kResult], &left = layouts[kLeft];
    const int group_rank = layouts[kRight].rank() - 2, row_end = left.rank() - 1;
    const Nest groups({layouts.data(), kFirstOfChain}, 0, group_rank);
    const Nest rows(left, group_rank, row_end), zeros(layouts[kLeftZero], group_rank, row_end);
    const int64_t depth = left.shape.back(), zero_step = layouts[kRightZero].strides.back();
    const uint8_t left_flip = flip_to_unsigned(left.dtype),
                  right_flip = flip_to_signed(layouts[kRightZero].dtype);
    const IntegerGemm gemm(loops, multiplier, attributes,
                           {groups.count(), rows.count(), result.shape.back(), depth, false,
                            !varies(layouts[kLeftZero], group_rank), size_of(result.dtype)},
                           chain.plan(signature, kFirstOfChain, true), signature.threads);

    const auto run = [=, &loops, line = rows.innermost()](const Frame& frame) {
      const auto start = [&](Operand operand, int64_t group) {
        return frame.operand<uint8_t>(operand) + groups.offsets(group)[operand];
      };
      const auto gather = [&](int64_t group, int64_t row, int64_t count, uint8_t* target,
                              int64_t stride) {
        for (int64_t done = 0, part; done < count; done += part) {
          part = std::min(count - done, line.size - (row + done) % line.size);
          const uint8_t* first = start(kLeft, group) + rows.offsets(row + done)[0];
          loops.copy_codes({first, line.strides[0], part}, depth, left_flip, target + done * stride,
                           stride);
        }
      };
      const auto panels = [&](int64_t group) {
        return reinterpret_cast<const int8_t*>(start(kRight, group));
      };
      const auto left_zero = [&](int64_t group, int64_t row) -> uint8_t {
        return start(kLeftZero, group)[zeros.offsets(row)[0]] ^ left_flip;
      };
      const auto right_zeros = [&](int64_t group, int64_t column, int64_t count, uint32_t* target) {
        read_zeros(start(kRightZero, group) + column * zero_step, zero_step, right_flip, count,
                   target);
      };
      gemm.run(frame, {gather, panels, left_zero, right_zeros});
    };
    return Launch{run, gemm.scratch_bytes()};
  };
}

Kernel make_integer_conv(const Routines& routines, const Attributes& attributes) {
  return [&loops = loops_for(routines), &multiplier = multiplier_of(attributes), attributes,
          chain = Chain(routines, attributes)](const Signature& signature) {
    const std::vector<Layout>& layouts = signature.operands;
    const Layout& result = layouts[kResult];
    const int64_t groups = layouts[kRight].shape[0], group_bytes = layouts[kRight].strides[0];
    const int64_t channels = layouts[kLeft].shape.back() / groups,
                  filters = result.shape.back() / groups;
    const int64_t zero_step = layouts[kRightZero].strides[0];
    const uint8_t right_flip = flip_to_signed(layouts[kRightZero].dtype);
    const Patches patches(loops, attributes, signature, channels);
    const IntegerGemm gemm(loops, multiplier, attributes,
                           {groups, patches.places(), filters, patches.taps() * channels, true,
                            true, size_of(result.dtype)},
                           chain.plan(signature, kFirstOfChain, true), signature.threads);

    const auto run = [=](const Frame& frame) {
      const uint8_t zero = *frame.operand<uint8_t>(kLeftZero) ^ patches.flip();
      const auto gather = [&](int64_t group, int64_t place, int64_t count, uint8_t* target,
                              int64_t stride) {
        patches.gather(frame.operand<uint8_t>(kLeft) + group * channels, zero, place, count, target,
                       stride);
      };
      const auto panels = [&](int64_t group) -> const int8_t* {
        return frame.operand<int8_t>(kRight) + group * group_bytes;
      };
      const auto left_zero = [&](int64_t, int64_t) { return zero; };
      const auto right_zeros = [&](int64_t group, int64_t column, int64_t count, uint32_t* target) {
        read_zeros(frame.operand<uint8_t>(kRightZero) + (group * filters + column) * zero_step,
                   zero_step, right_flip, count, target);
      };
      gemm.run(frame, {gather, panels, left_zero, right_zeros});
    };
    return Launch{run, gemm.scratch_bytes()};
  };
}

}  // namespace ferrule::cpu
