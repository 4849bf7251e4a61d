#include "cpu/gemm/winograd.h"

#include "cpu/gemm/error_bound.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kPassRows = 16 * 128;     // of transformed weights: the points times the channels
constexpr int64_t kBlockFloats = 16 << 10;  // of transformed pixels, unless that is too few tiles
constexpr int64_t kMinTiles =
    56;  // to repay the transform of the weights; half as many large ones do
constexpr int64_t kMinChannels = 8, kShortestSum = 64;
constexpr int64_t kMaxTransformedBytes = 1200 << 10;

// With so few filters, and so many blocks for each thread, the weights stay in the cache.
constexpr int64_t kFewColumns = 64, kManyBlocks = 4;

// Rough costs of the transforms, in vector multiply-adds for each point of one vector.
constexpr double kWeightCost = 11, kInputCost = 9, kOutputCost = 7;
constexpr double kTileCost =
    1500;  // in multiply-adds, to locate a tile's pixels and judge its outputs
constexpr double kShortSumCost = 1.1;  // of the products, beside the direct method's long sums

int64_t max_tiles(const Problem& problem, const Tiling& tiling) {
  return std::max(kBlockFloats / (tiling.points() * problem.shape.depth),
                  kMinTiles / (tiling.outputs() > 4 ? 2 : 1));
}

int64_t points_of(const WinogradForm& form) {
  return (form.taps[0] + form.outputs[0] - 1) * (form.taps[1] + form.outputs[1] - 1);
}

int64_t pass_depth(const WinogradForm& form, int64_t channels) {
  return round_up(even_part(channels, std::max(kPassRows / points_of(form), kShortestSum)),
                  kFloatsPerLine);
}

}  // namespace

std::vector<Winograd::Loaded> Winograd::find_forms(const Routines& routines, const Dims& window,
                                                   const Dims& strides, int64_t channels,
                                                   bool rounds) {
  Dims taps;
  for (size_t i = 0; i < window.size(); ++i) {
    if (window[i] != 1 && strides[i] != 1) return {};
    if (window[i] != 1) taps.push_back(window[i]);
  }
  if (taps.size() == 1) taps = {1, taps[0]};
  std::vector<Loaded> found;
  for (const WinogradForm& form : std::span(routines.winograd_forms, routines.winograd_count)) {
    if (channels < kMinChannels || !std::ranges::equal(taps, form.taps)) continue;
    if (form.outputs[1] > 2 && !rounds) continue;
    Dims outputs;
    for (const int64_t size : window) outputs.push_back(size == 1 ? 1 : form.outputs[1]);
    found.push_back({&form, outputs});
  }
  return found;
}

bool Winograd::load(Loader& loader, const PanelPacking& matrix, Loaded& loaded) {
  const WinogradForm& form = *loaded.form;
  const auto summaries =
      summarize(loader.catalog.routines(), matrix, {1, matrix.depth, matrix.depth},
                {form.max_condition}, loader.threads);
  if (summaries.empty()) return false;
  loaded.summary = summaries[0];

  const int64_t width = matrix.stride, panels = ceil_div(matrix.columns, width);
  const int64_t channels = matrix.depth / (form.taps[0] * form.taps[1]), points = points_of(form);
  const int64_t bytes = panels * channels * points * width * sizeof(float);
  if (bytes > kMaxTransformedBytes) return true;
  loaded.transformed = loader.store.allocate(bytes);
  parallel_for(loader.threads, panels, [&](int64_t panel, int) {
    float* target =
        reinterpret_cast<float*>(loaded.transformed.get()) + panel * channels * points * width;
    for (int64_t k = 0, step = pass_depth(form, channels); k < channels; k += step) {
      const int64_t count = std::min(step, channels - k) * width;
      form.transform_weights(
          static_cast<const float*>(matrix.panel) + (panel * matrix.depth + k) * width,
          channels * width, count, target, count);
      target += points * count;
    }
  });
  return true;
}

// On one thread, so that the choice of a method does not depend on their number.
double Winograd::cost(const Problem& problem, const Loaded& loaded, const Tiling& tiling) {
  const double tiles = tiling.tiles(),
               blocks =
                   loaded.transformed ? 1 : ceil_div(tiling.tiles(), max_tiles(problem, tiling));
  const double channels = problem.shape.depth;
  const double columns = round_up(problem.shape.columns, problem.routines.lanes);
  return tiles * kTileCost +
         tiling.points() * ((tiles * kShortSumCost + blocks * kWeightCost) * channels * columns +
                            tiles * (channels * kInputCost + columns * kOutputCost));
}

Winograd::Winograd(std::shared_ptr<const Problem> problem, const Loaded& loaded, Tiling tiling,
                   int threads)
    : Direct(problem, plain_passes(*problem), 1, 1),
      form_(*loaded.form),
      summary_(loaded.summary),
      transformed_(reinterpret_cast<const float*>(loaded.transformed.get())),
      tiling_(std::move(tiling)),
      width_(problem_->right.width()) {
  streams_rows_ = false;
  const int64_t points = tiling_.points(), channels = shape_.depth;
  const int64_t tiles = even_part(tiling_.tiles(), max_tiles(*problem_, tiling_));
  pass_depth_ = pass_depth(form_, channels);
  channel_passes_ = ceil_div(channels, pass_depth_);
  max_outputs_ = tiles * tiling_.outputs();
  streams_weights_ = tiling_.tiles() < kManyBlocks * threads * tiles ||
                     blocking_.panels > ceil_div(kFewColumns, width_);
  blocking_ = {.matrices = 1,
               .rows = tiling_.tiles(),
               .panels = blocking_.panels,
               .tile_rows = 1,
               .max_rows = tiles,
               .stripe = streams_weights_ ? 1 : blocking_.panels,
               .span = blocking_.span,
               .work = blocking_.work,
               .loop = Blocking::Loop::kKeepBlock};
  input_stride_ = staggered(tiles * pass_depth_);
  weight_stride_ = staggered(pass_depth_ * width_);
  sum_stride_ = staggered(tiles * blocking_.stripe * width_);
  reserve_sparse(max_outputs_);
  if (sparsity_)
    sparse_below_ =
        sparsity_->break_even(cost(*problem_, loaded, tiling_) / Direct::cost(*problem_));
  state_ = layout_.add<State>(1);
  inputs_ = layout_.add<float>(channel_passes_ * points * input_stride_);
  taps_ = layout_.add<float>(widens_ && !transformed_ ? shape_.segments * weight_stride_ : 0);
  weights_ = layout_.add<float>(transformed_ ? 0 : points * weight_stride_);
  sums_ = layout_.add<float>(points * sum_stride_);
  pixels_ = layout_.add<const void*>(points);
  rows_ = layout_.add<const void*>(tiles);
  rejected_pixels_ = layout_.add<const void*>(max_outputs_ * shape_.segments);
  places_ = layout_.add<int64_t>(max_outputs_);
  rejected_places_ = layout_.add<int64_t>(max_outputs_);
}

void Winograd::load(const Worker& worker, RowBlock block, int64_t) const {
  State& state = *state_.in(worker.scratch) = {};
  if (sparsity_) sparsity_->forget(worker.scratch);
  const void** const pixels = pixels_.in(worker.scratch);
  for (int64_t tile = block.row; tile < block.row + block.rows; ++tile) {
    int64_t* const places = places_.in(worker.scratch) + state.tiles * tiling_.outputs();
    tiling_.locate(worker.frame.data[1], tile, pixels, places);
    const uint32_t admitted = is_sparse(pixels) ? 0 : form_.admit(pixels, shape_.depth, summary_);
    bool is_wanted = false;
    for (int64_t i = 0; i < tiling_.outputs(); ++i) {
      if (places[i] >= 0 && !(admitted >> i & 1))
        reject(worker, state, i, std::exchange(places[i], -1));
      is_wanted |= places[i] >= 0;
    }
    if (!is_wanted) continue;
    float* row = inputs_.in(worker.scratch) + state.tiles * pass_depth_;
    rows_.in(worker.scratch)[state.tiles++] = row;
    for (int64_t k = 0; k < shape_.depth; k += pass_depth_, row += tiling_.points() * input_stride_)
      form_.transform_inputs(pixels, k, std::min(pass_depth_, shape_.depth - k), row,
                             input_stride_);
  }
  if (!streams_weights_ && state.tiles > 0) plan_prefetches(worker, state);
}

// Judged by a tile's middle, so that its outputs go the same way. In a small tile they all see it.
bool Winograd::is_sparse(const void* const* pixels) const {
  if (sparse_below_ <= 0) return false;
  const int64_t across = form_.taps[1] + form_.outputs[1] - 1;
  const auto first = [&](int axis) { return std::min(form_.outputs[axis], form_.taps[axis]) - 1; };
  const auto end = [&](int axis) { return std::max(form_.outputs[axis], form_.taps[axis]); };
  int64_t found = 0, seen = 0;
  for (int64_t y = first(0); y < end(0); ++y) {
    for (int64_t x = first(1); x < end(1); ++x, seen += shape_.depth) {
      found += problem_->routines.sparse.count_nonzeros(
          static_cast<const float*>(pixels[y * across + x]), shape_.depth);
    }
  }
  return found < sparse_below_ * seen;
}

void Winograd::reject(const Worker& worker, State& state, int64_t output, int64_t place) const {
  const int64_t across = form_.taps[1] + form_.outputs[1] - 1;
  const void* const* corner =
      pixels_.in(worker.scratch) + output / form_.outputs[1] * across + output % form_.outputs[1];
  const void** table = rejected_pixels_.in(worker.scratch) + state.rejected;
  for (int64_t y = 0; y < form_.taps[0]; ++y) {
    for (int64_t x = 0; x < form_.taps[1]; ++x, table += max_outputs_)
      *table = corner[y * across + x];
  }
  rejected_places_.in(worker.scratch)[state.rejected++] = place;
}

// The block's part of the result and of the addend, and about as much of the image as the next
// block reads: what follows the last tile's last pixel.
void Winograd::plan_prefetches(const Worker& worker, State& state) const {
  const auto places = std::span(places_.in(worker.scratch), state.tiles * tiling_.outputs());
  const int64_t first = *std::ranges::find_if(places, [](int64_t place) { return place >= 0; });
  const int64_t bytes = (std::ranges::max(places) + 1 - first) * sizeof(float);
  const Output output = problem_->epilogue.output(worker.frame, first, 0, shape_.columns);
  if (output.addend != nullptr) state.coming[0] = {output.addend, bytes * shape_.columns};
  if (output.row_stride == shape_.columns) state.coming[1] = {output.data, bytes * shape_.columns};
  for (const void* pixel : std::span(pixels_.in(worker.scratch), tiling_.points())) {
    if (pixel != tiling_.padding()) state.coming[2] = {pixel, bytes * shape_.depth};
  }
}

void Winograd::multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const {
  const State& state = *state_.in(worker.scratch);
  for_each_panel(step, next, [&](const GemmStep& one, const GemmStep& after) {
    if (state.tiles == 0) return;
    multiply_points(worker, one, after);
    if (streams_weights_) transform_outputs(worker, one.panel, one.panel + 1);
  });
  const RowTable table = {rejected_pixels_.in(worker.scratch), max_outputs_, state.rejected,
                          shape_.segments, 0};
  const int64_t* const places = rejected_places_.in(worker.scratch);
  // Its rows are no longer tiles but places, which count from the start of the result.
  const auto plain_step = [&](int64_t pass) {
    return GemmStep{{0, 0, table.rows}, step.panel, pass, step.panels};
  };
  for (int64_t pass = 0; table.rows > 0 && pass < passes_.count(); ++pass) {
    const GemmStep following = pass + 1 < passes_.count() ? plain_step(pass + 1) : next;
    if (multiply_sparse(worker, plain_step(pass), following, table, places)) continue;
    for_each_panel(plain_step(pass), following, [&](const GemmStep& one, const GemmStep& after) {
      PanelProduct product = product_of(worker, one, table);
      product.output.rows = places;
      product.prefetch = prefetch_for(worker.frame, one, after);
      problem_->kernel.multiply(product);
    });
  }
}

// `count` weights of each tap.
void Winograd::transform_weights(const Worker& worker, const std::byte* taps, int64_t count) const {
  const int64_t tap_stride = shape_.depth * width_;
  float* const widened = taps_.in(worker.scratch);
  for (int64_t tap = 0; widens_ && tap < shape_.segments; ++tap) {
    widen(problem_->routines, problem_->right.dtype(), taps + tap * tap_stride * weight_size_,
          count, widened + tap * weight_stride_);
  }
  form_.transform_weights(widens_ ? widened : reinterpret_cast<const float*>(taps),
                          widens_ ? weight_stride_ : tap_stride, count, weights_.in(worker.scratch),
                          weight_stride_);
}

// The products take turns to prefetch the weights that come next, or else the image.
void Winograd::multiply_points(const Worker& worker, const GemmStep& step,
                               const GemmStep& next) const {
  const State& state = *state_.in(worker.scratch);
  const int64_t points = tiling_.points(), tap_stride = shape_.depth * width_;
  const int64_t columns = column_of(step.panel + 1) - column_of(step.panel);
  const int64_t turns =
      ceil_div(blocking_.panels * channel_passes_ * points, state.coming.size() + 1);
  float* const sums = sums_.in(worker.scratch) + step.panel % blocking_.stripe * width_;
  for (int64_t pass = 0, k = 0; pass < channel_passes_; ++pass, k += pass_depth_) {
    const int64_t depth = std::min(pass_depth_, shape_.depth - k), count = depth * width_;
    const int64_t size = transformed_ ? sizeof(float) : weight_size_;
    const float* weights = weights_.in(worker.scratch);
    const std::byte* coming;
    if (transformed_) {
      weights = transformed_ + (step.panel * tap_stride + k * width_) * points;
      coming = reinterpret_cast<const std::byte*>(weights + count);
    } else {
      const std::byte* const taps = weights_of(worker.frame, step) + k * width_ * size;
      transform_weights(worker, taps, count);
      coming = pass + 1 < channel_passes_ ? taps + count * size : weights_of(worker.frame, next);
    }
    for (int64_t point = 0; point < points; ++point) {
      const int64_t turn = (step.panel * channel_passes_ + pass) * points + point;
      Prefetch prefetch;
      if (streams_weights_ && (transformed_ || point < shape_.segments)) {
        prefetch = {coming + point * (transformed_ ? count : tap_stride) * size, count * size};
      } else if (!streams_weights_ && turn / turns < std::ssize(state.coming)) {
        const auto [start, bytes] = state.coming[turn / turns];
        prefetch = {static_cast<const std::byte*>(start) + bytes / turns * (turn % turns),
                    bytes / turns};
      }
      problem_->kernel.multiply({.table = {rows_.in(worker.scratch), state.tiles, state.tiles, 1,
                                           (pass * points + point) * input_stride_},
                                 .depth = depth,
                                 .panel = weights + point * (transformed_ ? count : weight_stride_),
                                 .panel_stride = width_,
                                 .resumes = pass > 0,
                                 .output = {sums + point * sum_stride_, blocking_.stripe * width_,
                                            round_up(columns, problem_->routines.lanes)},
                                 .prefetch = prefetch});
    }
  }
}

void Winograd::finish(const Worker& worker, RowBlock, int64_t first, int64_t end) const {
  if (!streams_weights_) transform_outputs(worker, first, end);
}

void Winograd::transform_outputs(const Worker& worker, int64_t first, int64_t end) const {
  const Output output = problem_->epilogue.output(worker.frame, 0, column_of(first),
                                                  column_of(end) - column_of(first));
  const float* const sums = sums_.in(worker.scratch) + first % blocking_.stripe * width_;
  for (int64_t tile = 0; tile < state_.in(worker.scratch)->tiles; ++tile) {
    form_.transform_outputs(sums + tile * blocking_.stripe * width_, sum_stride_,
                            places_.in(worker.scratch) + tile * tiling_.outputs(), output);
  }
}

}  // namespace ferrule::cpu
