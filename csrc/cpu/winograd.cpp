#include "cpu/winograd.h"

#include <atomic>

#include "cpu/scratch.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kPassRows = 36 * 64;      // of transformed weights: the points times the channels
constexpr int64_t kBlockFloats = 16 << 10;  // of transformed pixels, unless that is too few tiles
constexpr int64_t kFewestTiles = 56;        // to repay the transform of the weights
constexpr int64_t kLeastChannels = 8;

// With so few filters, and so many blocks for each thread, the weights stay in the cache.
constexpr int64_t kFewColumns = 64, kManyBlocks = 4;

// Rough costs of the transforms, in vector multiply-adds for each point of one vector.
constexpr double kWeightCost = 4, kInputCost = 7, kOutputCost = 7;
constexpr double kShortSumCost = 1.15;  // of the products, beside the direct kernel's long sums

// The outputs of a tile along each axis, if the form has this window.
std::optional<Dims> tile_shape(const WinogradForm& form, const Window& window) {
  Dims outputs;
  int next = form.taps[0] == 1;
  for (const Window::Axis& axis : window.axes()) {
    if (axis.width != 1 && (next == 2 || axis.width != form.taps[next] || axis.stride != 1)) {
      return std::nullopt;
    }
    outputs.push_back(axis.width == 1 ? 1 : form.outputs[next++]);
  }
  return next == 2 ? std::optional(outputs) : std::nullopt;
}

}  // namespace

std::optional<Winograd> Winograd::plan(const Routines& routines, const Window& window,
                                       const Signature& signature,
                                       const Epilogue::Planned& epilogue) {
  const int64_t channels = signature.operands[1].shape.back();
  if (channels < kLeastChannels) return std::nullopt;
  const int64_t columns = round_up(signature.operands[0].shape.back(), routines.lanes);
  double least = static_cast<double>(window.places()) * window.taps() * channels * columns;
  std::optional<Winograd> best;
  for (const WinogradForm& form : std::span(routines.winograd_forms, routines.winograd_count)) {
    const std::optional<Dims> outputs = tile_shape(form, window);
    if (!outputs) continue;
    const Winograd candidate(routines, form, Tiling(window, *outputs), signature, epilogue);
    if (candidate.cost() < least) best = candidate, least = candidate.cost();
  }
  return best;
}

Winograd::Winograd(const Routines& routines, const WinogradForm& form, Tiling tiling,
                   const Signature& signature, const Epilogue::Planned& epilogue)
    : routines_(&routines),
      form_(&form),
      tiling_(std::move(tiling)),
      epilogue_(epilogue),
      channels_(signature.operands[1].shape.back()),
      filters_(signature.operands[0].shape.back()),
      places_(signature.operands[0].count() / filters_),
      taps_(form.taps[0] * form.taps[1]),
      width_(signature.operands[2].shape.back()),
      panels_(ceil_div(filters_, width_)) {
  const int64_t longest = kPassRows / tiling_.points();
  pass_depth_ = round_up(ceil_div(channels_, ceil_div(channels_, longest)), kFloatsPerLine);
  passes_ = ceil_div(channels_, pass_depth_);
  most_tiles_ = std::max<int64_t>(kBlockFloats / (tiling_.points() * channels_), kFewestTiles);
  blocks_ = ceil_div(tiling_.tiles(), most_tiles_);
  // Threads that share a block each transform it, and each block transforms the weights again.
  const int64_t threads = signature.threads;
  if (blocks_ > threads || panels_ < threads)
    blocks_ = std::min(round_up(blocks_, threads), tiling_.tiles());
  block_tiles_ = ceil_div(tiling_.tiles(), blocks_);
  streams_weights_ =
      blocks_ < kManyBlocks * threads || panels_ * width_ > round_up(kFewColumns, width_);
  input_stride_ = staggered(block_tiles_ * pass_depth_);
  weight_stride_ = staggered(pass_depth_ * width_);
  stripe_ = streams_weights_ ? 1 : panels_;
  sum_stride_ = staggered(block_tiles_ * stripe_ * width_);
}

// In multiply-adds on one thread, so that the choice of a form does not depend on their number.
double Winograd::cost() const {
  const double tiles = tiling_.tiles(), columns = round_up(filters_, routines_->lanes);
  const double blocks = ceil_div(tiling_.tiles(), most_tiles_);
  return tiling_.points() * ((tiles * kShortSumCost + blocks * kWeightCost) * channels_ * columns +
                             tiles * (channels_ * kInputCost + columns * kOutputCost));
}

int64_t Winograd::scratch_bytes() const {
  return std::max(carve(nullptr).bytes, epilogue_.scratch_bytes());
}

Winograd::Scratch Winograd::carve(std::byte* start) const {
  Carver memory(start);
  const int64_t points = tiling_.points();
  return {memory.take<float>(passes_ * points * input_stride_),
          memory.take<float>(points * weight_stride_),
          memory.take<float>(points * sum_stride_),
          memory.take<const float*>(points),
          memory.take<const float*>(block_tiles_),
          memory.take<int64_t>(block_tiles_ * tiling_.outputs()),
          memory.bytes()};
}

bool Winograd::run(const Frame& frame) const {
  std::atomic<bool> finite = true;
  std::vector<int64_t> held(frame.threads, -1);  // the block that is in each thread's scratch
  const int64_t stripes = ceil_div(panels_, stripe_);
  parallel_for(frame.threads, blocks_ * stripes, [&](int64_t task, int thread) {
    const Scratch scratch = carve(frame.scratch(thread));
    const int64_t block = task / stripes, first = tiling_.tiles() * block / blocks_;
    const int64_t tiles = tiling_.tiles() * (block + 1) / blocks_ - first;
    if (std::exchange(held[thread], block) != block)
      transform_block(frame.operand<float>(1), first, tiles, scratch);
    if (!run_stripe(frame, task % stripes * stripe_, tiles, scratch)) finite = false;
  });
  if (finite && epilogue_.has_program()) {
    frame.for_ranges(places_, filters_, [&](int64_t begin, int64_t end, int thread) {
      epilogue_.finish(frame, frame.scratch(thread), {begin, end - begin, 0, filters_});
    });
  }
  return finite;
}

bool Winograd::run_stripe(const Frame& frame, int64_t start, int64_t tiles,
                          const Scratch& scratch) const {
  const int64_t end = std::min(start + stripe_, panels_);
  const auto weights = [&](int64_t panel) {
    return frame.operand<float>(2) + panel % panels_ * taps_ * channels_ * width_;
  };
  Fetcher fetcher = plan_fetches(frame, tiles, scratch);
  for (int64_t panel = start; panel < end; ++panel) {
    multiply({weights(panel), weights(panel + 1),
              round_up(std::min(width_, filters_ - panel * width_), routines_->lanes)},
             streams_weights_ ? nullptr : &fetcher, tiles, scratch.sums + (panel - start) * width_,
             scratch);
  }
  const Output output =
      epilogue_.output(frame, 0, start * width_, std::min(end * width_, filters_) - start * width_);
  bool finite = true;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    finite &= form_->transform_outputs(scratch.sums + tile * stripe_ * width_, sum_stride_,
                                       scratch.places + tile * tiling_.outputs(), output);
  }
  return finite;
}

void Winograd::transform_block(const float* image, int64_t first, int64_t tiles,
                               const Scratch& scratch) const {
  for (int64_t tile = 0; tile < tiles; ++tile) {
    tiling_.locate(image, first + tile, scratch.pixels, scratch.places + tile * tiling_.outputs());
    float* row = scratch.inputs + tile * pass_depth_;
    scratch.rows[tile] = row;
    for (int64_t k = 0; k < channels_; k += pass_depth_, row += tiling_.points() * input_stride_) {
      form_->transform_inputs(scratch.pixels, k, std::min(pass_depth_, channels_ - k), row,
                              input_stride_);
    }
  }
}

// The block's part of the result and of the addend, and about as much of the image as the next
// block reads: what follows the last tile's last pixel.
Fetcher Winograd::plan_fetches(const Frame& frame, int64_t tiles, const Scratch& scratch) const {
  Fetcher fetcher(stripe_ * tiling_.points() * channels_);
  const int64_t first = scratch.places[0];
  const int64_t count =
      *std::max_element(scratch.places, scratch.places + tiles * tiling_.outputs()) + 1 - first;
  const Output output = epilogue_.output(frame, first, 0, filters_);
  fetcher.add(output.addend, count * filters_);
  if (output.row_stride == filters_) fetcher.add(output.data, count * filters_);
  const auto seen = std::span(scratch.pixels, tiling_.points());
  const auto last = std::find_if(seen.rbegin(), seen.rend(),
                                 [&](const float* pixel) { return pixel != tiling_.padding(); });
  fetcher.add(last == seen.rend() ? nullptr : *last, count * channels_);
  return fetcher;
}

// Without a `fetcher`, the products take turns to fetch the weights that the next pass transforms.
void Winograd::multiply(const Panel& panel, Fetcher* fetcher, int64_t tiles, float* sums,
                        const Scratch& scratch) const {
  const int64_t points = tiling_.points(), turns = points / taps_;
  const int64_t tap_stride = channels_ * width_;
  for (int64_t pass = 0, k = 0; pass < passes_; ++pass, k += pass_depth_) {
    const int64_t depth = std::min(pass_depth_, channels_ - k);
    form_->transform_weights(panel.weights + k * width_, tap_stride, depth * width_,
                             scratch.weights, weight_stride_);
    const float* coming = pass + 1 < passes_ ? panel.weights + (k + depth) * width_ : panel.next;
    for (int64_t point = 0; point < points; ++point) {
      const int64_t tap = point / turns, share = tap < taps_ ? width_ / turns : 0;
      routines_->multiply_panel(
          {.left = {scratch.rows, tiles, tiles, 1, (pass * points + point) * input_stride_},
           .depth = depth,
           .panel = scratch.weights + point * weight_stride_,
           .panel_stride = width_,
           .ahead = fetcher ? fetcher->next(depth)
                            : Lookahead{coming + tap % taps_ * tap_stride +
                                            point % turns * share * depth,
                                        share},
           .resumes = pass > 0,
           .output = {sums + point * sum_stride_, stripe_ * width_, panel.columns, nullptr, nullptr,
                      false, 0, 0}});
    }
  }
}

}  // namespace ferrule::cpu
