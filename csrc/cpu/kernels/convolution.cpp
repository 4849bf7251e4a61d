// Convolution and pooling with channels last. Each sees the image through a table of pointers to
// its pixels, which is filled for a block of places at a time and so stays in the cache.
#include "cpu/combining.h"
#include "cpu/gemm.h"
#include "cpu/kernels.h"

#include "cpu/window.h"
#include "cpu/winograd.h"
#include "runtime/memory.h"

namespace ferrule::cpu {
namespace {

// For kernels that treat each channel alone. `body(frame, taps, place, scratch)` computes the
// block of the result that starts at `place`.
template <class Body>
Launch for_each_block(const Window& window, int64_t channels, int64_t scratch_bytes, Body body) {
  constexpr int64_t kBlockFloats = 4096, kMostPlaces = 128, kTileRows = 4;
  const int64_t block =
      round_up(std::clamp<int64_t>(kBlockFloats / channels, 1, kMostPlaces), kTileRows);
  const int64_t table_bytes = round_up(block * window.taps() * sizeof(const float*), kAlignment);
  const auto run = [=](const Frame& frame) {
    frame.for_ranges(window.places(), window.taps() * (2 + channels / 8),
                     [&](int64_t begin, int64_t end, int thread) {
                       const auto** pointers =
                           reinterpret_cast<const float**>(frame.scratch(thread));
                       for (int64_t place = begin; place < end; place += block) {
                         const int64_t count = std::min(block, end - place);
                         window.locate(frame.operand<float>(1), place, count, pointers);
                         body(frame, RowTable{pointers, count, count, window.taps(), 0}, place,
                              frame.scratch(thread) + table_bytes);
                       }
                     });
  };
  return {run, table_bytes + scratch_bytes};
}

// Each line of places is cut into runs, short enough for their epilogue to find them in the cache.
Launch depthwise_by_runs(DepthwiseRun along, const Window& window, int64_t channels,
                         const Epilogue::Planned& epilogue) {
  constexpr int64_t kRunFloats = 4096, kMostTiles = 16;
  const Window::Axis last = window.axes().back();
  const int64_t tiles = last.places / kLeastRun;  // in a line; its last run takes what is over
  const int64_t most_tiles = std::clamp<int64_t>(kRunFloats / channels / kLeastRun, 2, kMostTiles);
  const int64_t runs = ceil_div(tiles, most_tiles), longest = (most_tiles + 1) * kLeastRun;
  const Window pixels = window.by_pixels();
  const int64_t table_bytes = round_up(
      pixels.taps() * (longest * last.stride + last.width) * sizeof(const float*), kAlignment);
  const auto compute = [=](const Frame& frame, int64_t line, int64_t run, std::byte* scratch) {
    const int64_t first = tiles * run / runs * kLeastRun;
    const int64_t count =
        (run + 1 < runs ? tiles * (run + 1) / runs * kLeastRun : last.places) - first;
    const int64_t span = (count - 1) * last.stride + last.width, place = line * last.places + first;
    const auto** pointers = reinterpret_cast<const float**>(scratch);
    pixels.locate(frame.operand<float>(1), line * pixels.axes().back().places + first * last.stride,
                  span, pointers);
    along({pointers, span, count, pixels.taps(), 0}, frame.operand<float>(2),
          epilogue.output(frame, place, 0, channels));
    epilogue.finish(frame, scratch + table_bytes, {place, count, 0, channels});
  };
  const int64_t items = window.places() / last.places * runs;
  const int64_t cycles = last.places / runs * window.taps() * (1 + channels / 8);
  const auto launch = [=](const Frame& frame) {
    frame.for_ranges(items, cycles, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t item = begin; item < end; ++item)
        compute(frame, item / runs, item % runs, frame.scratch(thread));
    });
  };
  return {launch, table_bytes + epilogue.scratch_bytes()};
}

}  // namespace

Kernel make_conv(const Routines& routines, const Attributes& attributes) {
  return [&routines, attributes,
          epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    const Window window(attributes, signature, 0);
    const Layout& weights = signature.operands[2];
    const int64_t groups = weights.shape[0], depth = signature.operands[1].shape.back() / groups;
    const GemmShape shape = {
        groups,        window.places(), signature.operands[0].shape.back() / groups,
        window.taps(), depth,           true};
    const Epilogue::Planned planned = epilogue.plan(signature);
    const Gemm gemm(routines, shape, planned, signature.threads);
    const auto winograd = groups == 1 && !attributes.flag("direct")
                              ? Winograd::plan(routines, window, signature, planned)
                              : std::nullopt;

    const auto run = [gemm, winograd, window, depth,
                      group_size = weights.strides[0]](const Frame& frame) {
      if (winograd && winograd->run(frame)) return;
      const auto locate = [&](int64_t group, int64_t place, int64_t count, const float** pointers) {
        window.locate(frame.operand<float>(1), place, count, pointers);
        return group * depth;
      };
      const auto panels = [&](int64_t group) -> const float* {
        return frame.operand<float>(2) + group * group_size;
      };
      gemm.run(frame, {locate, panels});
    };
    return Launch{run, std::max(gemm.scratch_bytes(), winograd ? winograd->scratch_bytes() : 0)};
  };
}

Kernel make_depthwise(const Routines& routines, const Attributes& attributes) {
  return [&routines, attributes,
          epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const Epilogue::Planned planned = epilogue.plan(signature);
    const Window window(attributes, signature, 0);
    const Window::Axis& last = window.axes().back();
    const DepthwiseRun along = routines.depthwise_run(last.width, last.stride);
    if (along && last.dilation == 1 && last.places >= kLeastRun)
      return depthwise_by_runs(along, window, channels, planned);
    const auto body = [&routines, planned, channels](const Frame& frame, const RowTable& taps,
                                                     int64_t place, std::byte* scratch) {
      routines.depthwise(taps, frame.operand<float>(2), planned.output(frame, place, 0, channels));
      planned.finish(frame, scratch, {place, taps.rows, 0, channels});
    };
    return for_each_block(window, channels, planned.scratch_bytes(), body);
  };
}

Kernel make_pool(const Routines& routines, const Attributes& attributes) {
  const Reduction reduction = reduction_named(attributes.get<std::string>("reduction"));
  return [&routines, attributes, reduction](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const auto body = [=, &routines](const Frame& frame, const RowTable& taps, int64_t place,
                                     std::byte*) {
      routines.pool(reduction, taps,
                    {frame.operand<float>(0) + place * channels, channels, channels, nullptr,
                     nullptr, false, 0, 0});
    };
    return for_each_block(Window(attributes, signature, identity_of<float>(reduction)), channels, 0,
                          body);
  };
}

}  // namespace ferrule::cpu
