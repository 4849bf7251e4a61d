// Windows that treat each channel of codes alone: depthwise convolution and pooling.
#include "cpu/integer/chain.h"
#include "cpu/integer/kernels.h"
#include "cpu/integer/patches.h"
#include "cpu/integer/sets.h"
#include "cpu/scratch.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kBlockBytes = 16 << 10, kMostPlaces = 128;  // of the patches gathered at once

// The patches of a few places.
struct Block {
  int64_t places, stride;

  Block(const Patches& patches, int64_t channels)
      : stride(round_up(patches.taps() * channels + kMostLanes, kAlignment)) {
    places = round_up(std::clamp<int64_t>(kBlockBytes / stride, 1, kMostPlaces), kDepthwiseRows);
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
      const int64_t count = std::min(block.places, patches.places() - place);
      patches.gather(frame.operand<uint8_t>(1), fill, place, count, rows, block.stride);
      body(CodeRows{rows, block.stride, count}, place, frame.scratch(thread) + block.bytes());
    }
  };
  frame.for_ranges(ceil_div(patches.places(), block.places), block.bytes() / 8, run);
}

}  // namespace

Kernel make_integer_depthwise(const Routines& routines, const Attributes& attributes) {
  enum Operand : size_t { kWeights = 2, kZero, kFirstOfChain };
  return [&loops = loops_for(routines), attributes,
          chain = Chain(routines, attributes)](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const int64_t sums_stride = round_up(channels, kMostLanes);
    const Patches patches(loops, attributes, signature, channels);
    const Block block(patches, channels);
    const auto run = [=, &loops,
                      planned = chain.plan(signature, kFirstOfChain, true)](const Frame& frame) {
      const uint8_t zero = *frame.operand<uint8_t>(kZero) ^ patches.flip();
      const auto body = [&](CodeRows rows, int64_t place, std::byte* scratch) {
        auto* sums = reinterpret_cast<uint32_t*>(scratch);
        loops.depthwise({rows, zero, frame.operand<int32_t>(kWeights), patches.taps(), channels,
                         sums, sums_stride});
        planned.run(frame, {place, rows.rows, 0, channels}, sums, sums_stride);
      };
      for_each_block(frame, patches, block, zero, body);
    };
    return Launch{run, block.bytes() + block.places * sums_stride * int64_t{sizeof(uint32_t)}};
  };
}

Kernel make_pool_codes(const Routines& routines, const Attributes& attributes) {
  return [&loops = loops_for(routines), attributes](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const Patches patches(loops, attributes, signature, channels);
    const Block block(patches, channels);
    const auto run = [=, &loops](const Frame& frame) {
      for_each_block(frame, patches, block, 0, [&](CodeRows rows, int64_t place, std::byte*) {
        loops.pool_codes(rows, patches.taps(), channels, patches.flip(),
                         frame.operand<uint8_t>(0) + place * channels);
      });
    };
    return Launch{run, block.bytes()};
  };
}

}  // namespace ferrule::cpu
