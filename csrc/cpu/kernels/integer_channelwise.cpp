// Windows that treat each channel of 8-bit integers alone: depthwise convolution and pooling.
#include "cpu/gemm/patches.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kBlockBytes = 16 << 10, kMaxPlaces = 128;  // of the patches gathered at once

// The patches of a few places.
struct Block {
  int64_t places, stride;

  Block(const Patches& patches, int64_t channels)
      : stride(round_up(patches.window().taps() * channels + kMaxLanes, kAlignment)) {
    places = round_up(std::clamp<int64_t>(kBlockBytes / stride, 1, kMaxPlaces), kDepthwiseRows);
  }

  int64_t bytes() const { return places * stride; }
};

// Calls `body(rows, place, scratch)` for each block, with the scratch memory that follows it.
template <class Body>
void for_each_block(const Frame& frame, const Patches& patches, Block block, uint8_t fill,
                    Body body) {
  const auto run = [&](int64_t begin, int64_t end, int thread) {
    auto* rows = reinterpret_cast<uint8_t*>(frame.scratch(thread));
    for (int64_t place = begin * block.places; begin < end; ++begin, place += block.places) {
      const int64_t count = std::min(block.places, patches.window().places() - place);
      patches.gather(frame.operand<uint8_t>(1), {0, place, count}, fill, rows, block.stride);
      body(ByteRows{rows, block.stride, count}, place, frame.scratch(thread) + block.bytes());
    }
  };
  frame.for_ranges(ceil_div(patches.window().places(), block.places), block.bytes() / 8, run);
}

}  // namespace

Kernel make_integer_depthwise(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  enum Operand : size_t { kWeights = 2, kZero };
  return [&routines, attributes,
          epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const int64_t sums_stride = round_up(channels, kMaxLanes);
    const Patches patches(routines, attributes, signature, channels);
    const Block block(patches, channels);
    const int64_t sums_bytes = round_up(block.places * sums_stride * sizeof(uint32_t), kAlignment);
    const Epilogue::Planned planned = epilogue.plan(signature);
    const auto run = [=, &routines](const Frame& frame) {
      const uint8_t zero = *frame.operand<uint8_t>(kZero) ^ patches.flip();
      const auto body = [&](ByteRows rows, int64_t place, std::byte* scratch) {
        auto* sums = reinterpret_cast<uint32_t*>(scratch);
        routines.depthwise_bytes({rows, zero, frame.operand<int32_t>(kWeights),
                                  patches.window().taps(), channels, sums, sums_stride});
        const Strip of_sums = {scratch, sums_stride, 1};
        planned.finish(frame, scratch + sums_bytes, {place, rows.rows, 0, channels}, &of_sums);
      };
      for_each_block(frame, patches, block, zero, body);
    };
    return Launch{run, block.bytes() + sums_bytes + planned.scratch_bytes()};
  };
}

Kernel make_integer_pool(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  return [&routines, attributes](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const Patches patches(routines, attributes, signature, channels);
    const Block block(patches, channels);
    const auto run = [=, &routines](const Frame& frame) {
      for_each_block(frame, patches, block, 0, [&](ByteRows rows, int64_t place, std::byte*) {
        routines.pool_bytes(rows, patches.window().taps(), channels, patches.flip(),
                            frame.operand<uint8_t>(0) + place * channels);
      });
    };
    return Launch{run, block.bytes()};
  };
}

}  // namespace ferrule::cpu
