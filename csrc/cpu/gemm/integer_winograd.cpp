#include "cpu/gemm/integer_winograd.h"

#include <array>

namespace ferrule::cpu {
namespace {

enum Operand : size_t { kResult, kImage, kZero };

constexpr int64_t kSide = IntegerTiles::kSide, kPoints = IntegerTiles::kPoints, kOutputs = 4;
constexpr int64_t kFewestChannels = 32, kStepColumns = 64, kQuad = 4;
constexpr int64_t kMostWeights = 32
                                 << 10;  // of a tap, as they are held again in 3.6 times the bytes
static_assert(kMostWeights / kFewestChannels * 4 * 9 * 255 * 128 <= INT32_MAX);
constexpr int64_t kBlockTiles = 30;
constexpr int64_t kMostBlockTerms = 32 << 10;  // of a point
constexpr int64_t kFewestTiles = 24, kTermsPerFloat = 2;
constexpr double kMostWaste = 1.15;  // outputs that are computed, for each that is within the edges

int64_t tiles_along(const Window::Axis& axis) { return ceil_div(axis.places, 2); }

std::array<int, kSide> mixed(int a, int b, int c) { return {2 * a, a + b + c, a - b + c, 2 * c}; }

void transform_panel(const int8_t* quads, int64_t channels, int64_t width, int16_t* target) {
  const int64_t depth = round_up(channels, 2);
  std::fill_n(target, kPoints * depth * width, 0);
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t column = 0; column < width; ++column) {
      const auto line = [&](int64_t y) {
        const auto tap = [&](int64_t x) {
          const int64_t k = (3 * y + x) * channels + channel;
          return quads[(k / kQuad * width + column) * kQuad + k % kQuad];
        };
        return mixed(tap(0), tap(1), tap(2));
      };
      const auto top = line(0), middle = line(1), bottom = line(2);
      int16_t* const own = target + (channel / 2 * width + column) * 2 + channel % 2;
      for (int64_t x = 0; x < kSide; ++x) {
        for (int64_t y = 0; const int point : mixed(top[x], middle[x], bottom[x]))
          own[(kSide * y++ + x) * depth * width] = static_cast<int16_t>(point);
      }
    }
  }
}

}  // namespace

Memory IntegerWinograd::load(Loader& loader, const Microkernel& kernel,
                             const Attributes& attributes, const Layout& weights,
                             const std::byte* panels) {
  if (!kernel.tiles || !attributes.has("window")) return nullptr;
  const int64_t channels = weights.shape.end()[-2], columns = weights.shape.back();
  const auto is = [&](const char* name, int64_t size) {
    return attributes.get<Dims>(name) == Dims{size, size};
  };
  if (!is("window", 3) || !is("strides", 1) || !is("dilations", 1) ||
      weights.shape != Dims{1, 9, channels, columns} ||
      std::min(channels, columns) < kFewestChannels || channels * columns > kMostWeights) {
    return nullptr;
  }
  const int64_t width = kernel.panel_width, count = ceil_div(columns, width);
  const int64_t each = kPoints * round_up(channels, 2) * width;
  const int64_t panel_bytes = PanelFormat::of(kernel, columns).panel_bytes(weights);
  const Memory transformed = loader.store.allocate(count * each * sizeof(int16_t));
  parallel_for(loader.threads, count, [&](int64_t panel, int) {
    transform_panel(reinterpret_cast<const int8_t*>(panels + panel * panel_bytes), channels, width,
                    reinterpret_cast<int16_t*>(transformed.get()) + panel * each);
  });
  return transformed;
}

bool IntegerWinograd::repays(const GemmShape& shape, const Window& window) {
  const Window::Axis &down = window.axes().front(), &across = window.axes().back();
  const double tiles = static_cast<double>(tiles_along(down)) * tiles_along(across);
  return tiles >= kFewestTiles && kOutputs * tiles <= kMostWaste * down.places * across.places &&
         tiles_along(across) <= kMostBlockTerms / shape.depth;
}

IntegerWinograd::IntegerWinograd(std::shared_ptr<const Problem> problem, const Signature& signature,
                                 const Window& window, const std::byte* transformed)
    : problem_(std::move(problem)),
      shape_(problem_->shape),
      transformed_(reinterpret_cast<const int16_t*>(transformed)),
      tiling_(window, {2, 2}),
      flip_(flip_to_unsigned(signature.operands[kImage].dtype)),
      across_(tiles_along(window.axes().back())),
      depth_(round_up(shape_.depth, 2)),
      row_stride_(staggered<int16_t>(depth_)) {
  const int64_t lines = std::max<int64_t>(kBlockTiles / across_, 1), tiles = lines * across_;
  blocking_ = {.matrices = 1,
               .rows = tiling_.tiles() / across_,
               .panels = ceil_div(shape_.columns, kStepColumns),
               .max_rows = lines,
               .work = product(std::array{tiling_.tiles(), kPoints, depth_, shape_.columns}) /
                       kTermsPerFloat,
               .shares_rows = true,
               .loop = Blocking::Loop::kKeepBlock};
  point_stride_ = staggered<int16_t>((tiles + IntegerTiles::kTogether) * row_stride_);
  spare_place_ = kOutputs * tiles;
  region_ = layout_.add<Region>(1);
  padding_ = layout_.add<uint8_t>(shape_.depth);
  rows_ = layout_.add<int16_t>(kPoints * point_stride_);
  places_ = layout_.add<int64_t>(kOutputs * tiles);
  sums_ = layout_.add<uint32_t>((spare_place_ + 1) * kStepColumns);
  of_epilogue_ = layout_.add<std::byte>(problem_->epilogue.scratch_bytes());
}

// What lies beyond a row's channels is left as it is, since it meets only zeros.
void IntegerWinograd::load(const Worker& worker, RowBlock block, int64_t) const {
  const uint8_t zero = *worker.frame.operand<uint8_t>(kZero);
  const void* const padding = padding_.in(worker.scratch);
  std::fill_n(padding_.in(worker.scratch), shape_.depth, zero);
  std::array<const void*, kPoints> pixels;
  const IntegerTiles::Inputs inputs = {pixels.data(), shape_.depth, point_stride_, flip_,
                                       static_cast<uint8_t>(zero ^ flip_)};
  const std::span places(places_.in(worker.scratch), kOutputs * block.rows * across_);
  for (int64_t tile = 0; tile < block.rows * across_; ++tile) {
    tiling_.locate(worker.frame.data[kImage], block.row * across_ + tile, pixels.data(),
                   &places[kOutputs * tile]);
    std::ranges::replace(pixels, tiling_.padding(), padding);
    problem_->kernel.tiles->transform(inputs, rows_.in(worker.scratch) + tile * row_stride_);
  }
  const int64_t first = places[0];
  *region_.in(worker.scratch) = {first, std::ranges::max(places) + 1 - first, 0, 0};
  for (int64_t& place : places) place = place < 0 ? spare_place_ : place - first;
}

void IntegerWinograd::multiply(const Worker& worker, const GemmStep& step, const GemmStep&) const {
  Region region = *region_.in(worker.scratch);
  region.column = step.panel * kStepColumns;
  region.columns = std::min(kStepColumns, shape_.columns - region.column);
  uint32_t* const sums = sums_.in(worker.scratch);
  for (int64_t column = 0; column < region.columns; column += problem_->kernel.panel_width) {
    problem_->kernel.tiles->multiply(
        {.rows = rows_.in(worker.scratch),
         .tiles = step.block.rows * across_,
         .depth = depth_,
         .row_stride = row_stride_,
         .point_stride = point_stride_,
         .weights = transformed_ + (region.column + column) * kPoints * depth_,
         .places = places_.in(worker.scratch),
         .sums = sums + column,
         .sums_stride = kStepColumns});
  }
  const Strip of_sums = {reinterpret_cast<std::byte*>(sums), kStepColumns, 1};
  problem_->epilogue.finish(worker.frame, of_epilogue_.in(worker.scratch), region, &of_sums);
}

}  // namespace ferrule::cpu
