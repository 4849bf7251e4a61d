// Windows whose vectors run along the image's channels: depthwise and narrow convolution, and
// pooling. Each sees the image through a table of pointers to its pixels, filled for a block of
// places at a time.
#include "cpu/fusion/epilogue.h"
#include "cpu/kernels/combining.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/layer.h"
#include "cpu/tensor/window.h"
#include "runtime/memory.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kBlockFloats = 4096;  // of the result, which its epilogue then finds in the cache
constexpr int64_t kFewChannels = 8;
constexpr double kTapCost = 2;  // in multiply-adds of a matrix product

int64_t table_bytes(int64_t pointers) {
  return round_up(pointers * sizeof(const void*), kAlignment);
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
  constexpr int64_t kMaxPlaces = 120, kTileRows = 12;  // a multiple of any tile's
  const int64_t block =
      round_up(std::clamp<int64_t>(kBlockFloats / channels, 1, kMaxPlaces), kTileRows);
  const int64_t table = table_bytes(block * window.taps());
  const auto compute = [=](const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
    const auto** pointers = reinterpret_cast<const void**>(scratch);
    for (int64_t place = begin; place < end; place += block) {
      const int64_t count = std::min(block, end - place);
      window.locate(frame.data[1], place, count, pointers);
      body(frame, RowTable{pointers, count, count, window.taps(), 0}, place, scratch + table);
    }
  };
  return layer_of(window, channels, window.places(), table + scratch_bytes, compute);
}

// The lines of a window, less those at either end that need not be multiplied.
std::pair<int64_t, int64_t> live_lines(const RowTable& pixels) {
  const auto is_padding = [&](int64_t line) {
    return std::ranges::all_of(std::span(pixels.pointers + line * pixels.stride, pixels.stride),
                               [&](const void* pixel) { return pixel == pixels.padding; });
  };
  int64_t first = 0, end = pixels.segments;
  while (first < end && is_padding(first)) ++first;
  while (first < end && is_padding(end - 1)) --end;
  return {first, end};
}

// Each line of places is cut into runs, which load a pixel once for all the places that see it.
// With a dilation, the places that are so far apart share their pixels, and each such phase goes
// alone.
Layer by_runs(DepthwiseRun along, const Window& window, int64_t channels,
              const Epilogue::Planned& epilogue) {
  constexpr int64_t kMaxTiles = 16;
  const Window::Axis last = window.axes().back();
  const int64_t phases = last.dilation, unit = kMinRun * phases;
  const int64_t tiles = last.places / unit;  // in a line; its last run takes what is over
  const int64_t most_tiles = std::clamp<int64_t>(kBlockFloats / channels / unit, 2, kMaxTiles);
  const int64_t runs = ceil_div(tiles, most_tiles), longest = (most_tiles + 1) * unit;
  const Window pixels = window.by_pixels();
  const int64_t room = pixels.taps() * (longest * last.stride + last.width * phases);
  const int64_t table = table_bytes(phases > 1 ? 2 * room : room);
  const auto compute = [=](const Frame& frame, int64_t begin, int64_t end, std::byte* scratch) {
    const auto** const pointers = reinterpret_cast<const void**>(scratch);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t line = item / runs, run = item % runs, first = tiles * run / runs * unit;
      const int64_t count =
          (run + 1 < runs ? tiles * (run + 1) / runs * unit : last.places) - first;
      const int64_t span = (count - 1) * last.stride + (last.width - 1) * phases + 1;
      const int64_t place = line * last.places + first;
      pixels.locate(frame.data[1], line * pixels.axes().back().places + first * last.stride, span,
                    pointers);
      const auto [top, bottom] =
          live_lines({pointers, span, count, pixels.taps(), 0, pixels.skippable()});
      for (int64_t phase = 0; phase < phases; ++phase) {
        const void** const own = pointers + (phases > 1 ? room : 0);
        for (int64_t y = top; phases > 1 && y < bottom; ++y) {
          for (int64_t x = phase, i = 0; x < span; x += phases, ++i)
            own[y * span + i] = pointers[y * span + x];
        }
        Output output = epilogue.output(frame, place + phase, 0, channels);
        output.row_stride *= phases, output.addend_stride *= phases;
        along({own + top * span, span, ceil_div(count - phase, phases), bottom - top, 0},
              frame.operand<float>(2) + top * last.width * channels, output);
      }
      epilogue.finish(frame, scratch + table, {place, count, 0, channels});
    }
  };
  return layer_of(window, channels, window.places() / last.places * runs,
                  table + epilogue.scratch_bytes(), compute);
}

}  // namespace

LayerPlanner depthwise_layer(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  return [&routines, attributes,
          epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const Epilogue::Planned planned = epilogue.plan(signature);
    const Window window(attributes, signature, 0);
    const Window::Axis& last = window.axes().back();
    const DepthwiseRun along = routines.depthwise_run(last.width, last.stride);
    if (along && (last.dilation == 1 || last.stride == 1) && last.places / kMinRun >= last.dilation)
      return by_runs(along, window, channels, planned);
    const auto body = [&routines, planned, channels](const Frame& frame, const RowTable& taps,
                                                     int64_t place, std::byte* scratch) {
      routines.depthwise(taps, frame.operand<float>(2), planned.output(frame, place, 0, channels));
      planned.finish(frame, scratch, {place, taps.rows, 0, channels});
    };
    return by_blocks(window, channels, planned.scratch_bytes(), body);
  };
}

Kernel make_depthwise(Loader& loader, const Attributes& attributes) {
  return whole(depthwise_layer(loader, attributes));
}

LayerPlanner narrow_conv_layer(Loader& loader, const Attributes& attributes) {
  if (!attributes.has("weights")) return {};
  const Routines& routines = loader.catalog.routines();
  Weights& weights = *attributes.get<std::shared_ptr<Weights>>("weights");
  const Layout& layout = weights.layout();
  if (layout.rank() != 4) throw std::invalid_argument("filters have four axes");
  const int64_t groups = layout.shape[0], depth = layout.shape[2], each = layout.shape[3];
  const bool fills = groups > 1 ? depth == each : depth >= kFewChannels;
  if (layout.dtype != DType::kFloat32 || layout.count() == 0 || !fills) return {};
  const NarrowConv convolve = routines.narrow_conv(each, groups > 1);
  if (convolve == nullptr) return {};
  return [attributes, convolve, filters = groups * each, channels = groups * depth,
          packed = PanelFormat{depth}.load(weights, loader, {1, 3, 0, 2}),
          epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    const Epilogue::Planned planned = epilogue.plan(signature);
    const auto body = [=](const Frame& frame, const RowTable& taps, int64_t place,
                          std::byte* scratch) {
      convolve(taps, channels, reinterpret_cast<const float*>(packed.get()),
               planned.output(frame, place, 0, filters));
      planned.finish(frame, scratch, {place, taps.rows, 0, filters});
    };
    Layer layer =
        by_blocks(Window(attributes, signature, 0), channels, planned.scratch_bytes(), body);
    layer.quickest.method = layer.plain.method = "narrow";
    return layer;
  };
}

LayerPlanner pool_layer(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  const Reduction reduction = reduction_named(attributes.get<std::string>("reduction"));
  return [&routines, attributes, reduction](const Signature& signature) {
    const int64_t channels = signature.operands[0].shape.back();
    const DType stored = signature.operands[0].dtype;
    const int64_t stride = row_stride_of(signature.operands[0]);
    const auto body = [=, &routines](const Frame& frame, const RowTable& taps, int64_t place,
                                     std::byte*) {
      routines.pool(reduction, taps,
                    {.data = frame.data[0] + place * stride * size_of(stored),
                     .row_stride = stride,
                     .columns = channels,
                     .rounds = stored == DType::kBFloat16});
    };
    return by_blocks(Window(attributes, signature, identity_of<float>(reduction)), channels, 0,
                     body);
  };
}

Kernel make_pool(Loader& loader, const Attributes& attributes) {
  return whole(pool_layer(loader, attributes));
}

}  // namespace ferrule::cpu
