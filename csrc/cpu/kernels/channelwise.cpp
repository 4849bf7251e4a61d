// Windows whose vectors run along the image's channels: depthwise and narrow convolution, and
// pooling. Each sees the image through a table of pointers to its pixels, filled for a block of
// places at a time.
#include "cpu/combining.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/layer.h"
#include "cpu/window.h"
#include "runtime/memory.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kBlockFloats = 4096;  // of the result, which its epilogue then finds in the cache
constexpr double kTapCost = 2;          // in multiply-adds of a matrix product

int64_t table_bytes(int64_t pointers) {
  return round_up(pointers * sizeof(const float*), kAlignment);
}

// A layer that does `items` pieces of work, which are spread evenly over the places, with
// `compute(frame, begin, end, scratch)`.
Layer layer_of(const Window& window, int64_t channels, int64_t items, int64_t scratch_bytes,
               auto compute) {
  const int64_t cycles = window.places() / items * window.taps() * (2 + channels / 8);
  const auto shared = std::make_shared<const decltype(compute)>(std::move(compute));
  const auto run = [=](const Frame& frame) {
    frame.for_ranges(items, cycles, [&](int64_t begin, int64_t end, int thread) {
      (*shared)(frame, begin, end, frame.scratch(thread));
    });
  };
  const int64_t line_places = window.axes().back().places;
  const int64_t line_items = items / (window.places() / line_places);
  const auto part = [=](const Frame& frame, int64_t place, int64_t count, std::byte* scratch) {
    (*shared)(frame, place / line_places * line_items, (place + count) / line_places * line_items,
              scratch);
  };
  const double cost = kTapCost * window.places() * window.taps() * channels;
  return {{run, scratch_bytes}, {run, scratch_bytes}, part, cost, cost, window.reach()};
}

// `body(frame, taps, place, scratch)` computes the block of the result that starts at `place`.
Layer by_blocks(const Window& window, int64_t channels, int64_t scratch_bytes, auto body) {
  constexpr int64_t kMostPlaces = 120, kTileRows = 12;  // a multiple of any tile's
  const int64_t block =
      round_up(std::clamp<int64_t>(kBlockFloats / channels, 1, kMostPlaces), kTileRows);
  const int64_t table = table_bytes(block * window.taps());
  const auto compute = [=](const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
    const auto** pointers = reinterpret_cast<const float**>(scratch);
    for (int64_t place = begin; place < end; place += block) {
      const int64_t count = std::min(block, end - place);
      window.locate(frame.operand<float>(1), place, count, pointers);
      body(frame, RowTable{pointers, count, count, window.taps(), 0}, place, scratch + table);
    }
  };
  return layer_of(window, channels, window.places(), table + scratch_bytes, compute);
}

// Each line of places is cut into runs, which load a pixel once for all the places that see it.
Layer by_runs(DepthwiseRun along, const Window& window, int64_t channels,
              const Epilogue::Planned& epilogue) {
  constexpr int64_t kMostTiles = 16;
  const Window::Axis last = window.axes().back();
  const int64_t tiles = last.places / kLeastRun;  // in a line; its last run takes what is over
  const int64_t most_tiles =
      std::clamp<int64_t>(kBlockFloats / channels / kLeastRun, 2, kMostTiles);
  const int64_t runs = ceil_div(tiles, most_tiles), longest = (most_tiles + 1) * kLeastRun;
  const Window pixels = window.by_pixels();
  const int64_t table = table_bytes(pixels.taps() * (longest * last.stride + last.width));
  const auto compute = [=](const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
    const auto** pointers = reinterpret_cast<const float**>(scratch);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t line = item / runs, run = item % runs, first = tiles * run / runs * kLeastRun;
      const int64_t count =
          (run + 1 < runs ? tiles * (run + 1) / runs * kLeastRun : last.places) - first;
      const int64_t span = (count - 1) * last.stride + last.width;
      const int64_t place = line * last.places + first;
      pixels.locate(frame.operand<float>(1),
                    line * pixels.axes().back().places + first * last.stride, span, pointers);
      along({pointers, span, count, pixels.taps(), 0}, frame.operand<float>(2),
            epilogue.output(frame, place, 0, channels));
      epilogue.finish(frame, scratch + table, {place, count, 0, channels});
    }
  };
  return layer_of(window, channels, window.places() / last.places * runs,
                  table + epilogue.scratch_bytes(), compute);
}

}  // namespace

LayerPlanner depthwise_layer(const Routines& routines, const Attributes& attributes) {
  return [&routines, attributes,
          epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const Epilogue::Planned planned = epilogue.plan(signature);
    const Window window(attributes, signature, 0);
    const Window::Axis& last = window.axes().back();
    const DepthwiseRun along = routines.depthwise_run(last.width, last.stride);
    if (along && last.dilation == 1 && last.places >= kLeastRun)
      return by_runs(along, window, channels, planned);
    const auto body = [&routines, planned, channels](const Frame& frame, const RowTable& taps,
                                                     int64_t place, std::byte* scratch) {
      routines.depthwise(taps, frame.operand<float>(2), planned.output(frame, place, 0, channels));
      planned.finish(frame, scratch, {place, taps.rows, 0, channels});
    };
    return by_blocks(window, channels, planned.scratch_bytes(), body);
  };
}

Kernel make_depthwise(const Routines& routines, const Attributes& attributes) {
  return whole(depthwise_layer(routines, attributes));
}

Kernel make_narrow_conv(const Routines& routines, const Attributes& attributes) {
  return whole([&routines, attributes,
                epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    const Dims& weights = signature.operands[2].shape;
    const int64_t filters = signature.operands[0].shape.back(),
                  channels = signature.operands[1].shape.back();
    const NarrowConv convolve = routines.narrow_conv(weights[1], weights[2] > 1);
    if (convolve == nullptr) throw std::logic_error("a convolution is not narrow");
    const Epilogue::Planned planned = epilogue.plan(signature);
    const auto body = [=](const Frame& frame, const RowTable& taps, int64_t place,
                          std::byte* scratch) {
      convolve(taps, channels, frame.operand<float>(2), planned.output(frame, place, 0, filters));
      planned.finish(frame, scratch, {place, taps.rows, 0, filters});
    };
    return by_blocks(Window(attributes, signature, 0), channels, planned.scratch_bytes(), body);
  });
}

Kernel make_pool(const Routines& routines, const Attributes& attributes) {
  const Reduction reduction = reduction_named(attributes.get<std::string>("reduction"));
  return whole([&routines, attributes, reduction](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const auto body = [=, &routines](const Frame& frame, const RowTable& taps, int64_t place,
                                     std::byte*) {
      routines.pool(reduction, taps,
                    {frame.operand<float>(0) + place * channels, channels, channels, nullptr,
                     nullptr, false, 0, 0});
    };
    return by_blocks(Window(attributes, signature, identity_of<float>(reduction)), channels, 0,
                     body);
  });
}

}  // namespace ferrule::cpu
