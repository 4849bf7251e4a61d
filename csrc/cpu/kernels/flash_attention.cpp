// Flash attention, which never holds the matrix of scores. To the driver, the queries are rows, and
// each block of keys is a pass. A thread takes a few panels of one matrix's queries through the
// keys, and rescales its sums whenever a greater score turns up. All that it touches stays in the
// cache however many keys there are. The operands are read through their strides, so the transposes
// around attention cost nothing. Keys and values are widened, or with a PairedAttention rounded, as
// they are copied into the cache.
//
// A panel skips the keys that are outside the ranges of all its queries. That changes nothing if
// their weights would be 0 and their values are finite, which a bound on their scores shows
// afterwards. A panel for which it does not is done again, with every key.
#include <cmath>

#include "cpu/fusion/functions.h"
#include "cpu/gemm/driver.h"
#include "cpu/kernels/attention.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {
namespace {

using enum AttentionProblem::Operand;
using Operand = AttentionProblem::Operand;
using Matrix = AttentionProblem::Matrix;

constexpr int64_t kMaxKeys = 192, kMaxQueries = 320;
constexpr int64_t kMaxPairedQueries = 768;  // that share the rounding of the keys and values
constexpr double kNegligible = -104;        // the exponential of less is 0 in float32
constexpr double kSafeScore = 0x1p120;

class FlashAttention final : public Method {
 public:
  FlashAttention(const AttentionProblem& problem, const Routines& routines,
                 const PairedAttention* paired)
      : problem_(problem),
        routines_(routines),
        paired_(paired),
        width_(routines.panel_width),
        words_(paired ? ceil_div(problem.depth, 2) : problem.depth),
        block_keys_(
            round_up(even_part(std::max<int64_t>(problem.keys, 1), kMaxKeys), routines.tile_rows)),
        max_queries_(
            round_up(std::min(problem.rows, paired ? kMaxPairedQueries : kMaxQueries), width_)) {
    const int64_t depth = problem.depth, features = problem.features;
    const int64_t score_panel = block_keys_ * width_;
    staged_ = layout_.add<float>(
        std::max(std::max(block_keys_, width_) * std::max(depth, features), score_panel));
    held_keys_ = layout_.add<float>(std::max(block_keys_, width_) * words_ + kFloatsPerLine);
    held_values_ = layout_.add<float>(block_keys_ * staggered(features));
    scores_ = layout_.add<float>(score_panel);
    mask_ = layout_.add<float>(problem.has(kMask) ? score_panel : 0);
    bounds_ = layout_.add<float>(2 * width_);
    held_queries_ = layout_.add<float>(max_queries_ * words_);
    sums_ = layout_.add<float>(max_queries_ * features);
    greatest_ = layout_.add<float>(max_queries_), totals_ = layout_.add<float>(max_queries_);
    ranges_ = layout_.add<KeyRange>(max_queries_);
    panels_ = layout_.add<Panel>(max_queries_ / width_);
    ahead_ = layout_.add<const void*>(
        (max_queries_ + block_keys_) *
        (ceil_div(depth, kFloatsPerLine) + ceil_div(features, kFloatsPerLine)));
  }

  std::string_view name() const override {
    return paired_ ? "flash_attention_bf16" : "flash_attention";
  }
  int64_t scratch_bytes() const override { return layout_.bytes(); }
  int64_t workspace_bytes() const override {
    return problem_.has_ranges() ? problem_.matrices() * sizeof(float) : 0;
  }

  Blocking blocking() const override {
    constexpr int64_t kSetUp = 8;  // what each size costs even when it is 0
    return {.matrices = problem_.matrices(),
            .rows = problem_.rows,
            .panels = 1,
            .passes = passes(),
            .tile_rows = width_,
            .max_rows = max_queries_,
            .min_rows = problem_.has_ranges() ? std::min(2 * width_, max_queries_) : max_queries_,
            .work = product(std::array{problem_.matrices(), problem_.rows + kSetUp,
                                       problem_.keys + kSetUp,
                                       problem_.depth + problem_.features + kSetUp})};
  }

  void prepare(const Frame& frame) const override {
    if (!problem_.has_ranges()) return;
    const int64_t cycles = problem_.keys * (problem_.depth + problem_.features) / routines_.lanes;
    frame.for_ranges(problem_.matrices(), cycles, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t i = begin; i < end; ++i)
        hidden_sizes(frame)[i] = hidden_size(problem_.matrix(frame, i), frame.scratch(thread));
    });
  }

  void load(const Worker& worker, RowBlock block, int64_t) const override {
    const Task task = task_of(worker, block);
    for (int64_t first = 0; first < block.rows; first += width_) {
      Panel& panel = panels_.in(task.scratch)[first / width_];
      panel = {.first = first, .count = std::min(width_, block.rows - first)};
      load_queries(task, panel);
      load_ranges(task, panel);
      start_softmax(task, panel);
    }
  }

  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override {
    attend(task_of(worker, step.block), step.pass, task_of(worker, next.block), next.pass);
  }

  void finish(const Worker& worker, RowBlock block, int64_t, int64_t) const override {
    const Task task = task_of(worker, block);
    if (problem_.has_ranges()) repeat_doubtful(task, hidden_sizes(worker.frame)[block.matrix]);
    for (const Panel& panel : task.panels) store_results(task, panel);
  }

 private:
  // Up to `width_` of a block's queries.
  struct Panel {
    int64_t first, count;
    KeyRange taken = {};   // it skips the other keys
    KeyRange common = {};  // what all its queries' ranges hold
    float query_size = 0;  // the greatest magnitude
  };

  struct Task {
    Matrix matrix;
    int64_t row, rows;
    std::span<Panel> panels;
    std::byte* scratch;
  };

  Task task_of(const Worker& worker, RowBlock block) const {
    return {problem_.matrix(worker.frame, block.matrix), block.row, block.rows,
            std::span(panels_.in(worker.scratch), ceil_div(block.rows, width_)), worker.scratch};
  }

  int64_t passes() const { return ceil_div(std::max<int64_t>(problem_.keys, 1), block_keys_); }

  // Those of a pass that some panel takes.
  KeyRange keys_of(const Task& task, int64_t pass) const {
    KeyRange taken = {problem_.keys, 0};
    for (const Panel& panel : task.panels) {
      const KeyRange own = panel.taken.within({pass * block_keys_, (pass + 1) * block_keys_});
      if (own.size() > 0) taken = {std::min(taken.start, own.start), std::max(taken.end, own.end)};
    }
    return taken;
  }

  // Moving rows into panels and out of them.

  // Copies some columns of a panel's rows together, as floats.
  template <class T = float>
  float* stage(const Task& task, const Panel& panel, Operand operand, KeyRange columns,
               int64_t rows) const {
    float* const staged = staged_.in(task.scratch);
    for (int64_t i = 0; i < rows; ++i) {
      const T* const row = problem_.row<T>(task.matrix, operand, task.row + panel.first + i);
      std::copy_n(row + columns.start, columns.size(), staged + i * columns.size());
    }
    return staged;
  }

  // The bias or the mask, with a row for each of some keys.
  template <class T>
  void load_by_key(const Task& task, const Panel& panel, Operand operand, KeyRange keys,
                   float* target) const {
    const bool is_even = problem_.is_even(operand);
    const float* rows;
    int64_t stride = problem_.steps(operand).row;
    if (std::is_same_v<T, float> && is_even) {
      rows = problem_.row(task.matrix, operand, task.row + panel.first) + keys.start;
    } else {
      const bool are_alike = is_even && stride == 0;
      rows = stage<T>(task, panel, operand, keys, are_alike ? 1 : panel.count);
      stride = are_alike ? 0 : keys.size();
    }
    routines_.transpose(rows, stride, panel.count, keys.size(), target, width_);
  }

  void load_queries(const Task& task, Panel& panel) const {
    const int64_t depth = problem_.depth;
    const float* rows = problem_.row(task.matrix, kQuery, task.row + panel.first);
    int64_t stride = problem_.steps(kQuery).row;
    if (problem_.has_ranges() || !problem_.is_even(kQuery))
      rows = stage(task, panel, kQuery, {0, depth}, panel.count), stride = depth;
    if (problem_.has_ranges()) panel.query_size = routines_.magnitude(rows, panel.count * depth);
    if (paired_) {
      paired_->pair_columns(rows, stride, panel.count, depth, held_keys_.in(task.scratch), words_);
      rows = held_keys_.in(task.scratch), stride = words_;
    }
    float* const held = held_queries_.in(task.scratch) + panel.first * words_;
    if (panel.count < width_) std::fill_n(held, words_ * width_, 0.0f);
    routines_.transpose(rows, stride, panel.count, words_, held, width_);
  }

  // A panel takes whole tiles of keys, and at least one.
  void load_ranges(const Task& task, Panel& panel) const {
    panel.taken = panel.common = {0, problem_.keys};
    if (!problem_.has_ranges()) return;
    KeyRange seen = {problem_.keys, 0};
    for (int64_t i = panel.first; i < panel.first + panel.count; ++i) {
      const KeyRange own = ranges_.in(task.scratch)[i] = problem_.range(task.matrix, task.row + i);
      panel.common = panel.common.within(own);
      if (own.size() > 0) seen = {std::min(seen.start, own.start), std::max(seen.end, own.end)};
    }
    if (seen.size() == 0) seen = {0, 1};
    const int64_t tile = routines_.tile_rows;
    panel.taken = panel.taken.within({seen.start / tile * tile, round_up(seen.end, tile)});
  }

  void start_softmax(const Task& task, const Panel& panel) const {
    float* const greatest = greatest_.in(task.scratch) + panel.first;
    float* const totals = totals_.in(task.scratch) + panel.first;
    std::fill_n(greatest, width_, -INFINITY), std::fill_n(totals, width_, 0.0f);
    for (int64_t i = 0; problem_.has(kSink) && i < panel.count; ++i) {
      const RunningSoftmax first = problem_.first_softmax(task.matrix, task.row + panel.first + i);
      greatest[i] = first.greatest, totals[i] = first.total;
    }
  }

  void store_results(const Task& task, const Panel& panel) const {
    const int64_t features = problem_.features, first = task.row + panel.first;
    const auto result = [&](int64_t i) { return problem_.row(task.matrix, kResult, first + i); };
    const bool is_even = problem_.is_even(kResult);
    float* const staged = staged_.in(task.scratch);
    routines_.transpose(sums_.in(task.scratch) + panel.first * features, width_, features,
                        panel.count, is_even ? result(0) : staged,
                        is_even ? problem_.steps(kResult).row : features);
    for (int64_t i = 0; i < panel.count; ++i) {
      if (!is_even) std::copy_n(staged + i * features, features, result(i));
      problem_.clear_if_spoiled(task.matrix, first + i, totals_.in(task.scratch)[panel.first + i]);
    }
  }

  // Keys and values.

  int64_t columns_of(Operand operand) const {
    return operand == kQuery || operand == kKey ? problem_.depth : problem_.features;
  }

  void widen(const Matrix& matrix, Operand operand, KeyRange keys, float* target,
             int64_t stride) const {
    const std::byte* const rows = problem_.key_row(matrix, operand, keys.start);
    const Steps steps = problem_.steps(operand);
    if (problem_.type(operand) == DType::kFloat32) {
      copy_block(target, {stride, 1}, rows, steps, keys.size(), columns_of(operand), sizeof(float));
      return;
    }
    const ElementLoop cast = cast_loop(routines_, problem_.type(operand), DType::kFloat32);
    if (steps.column == 1)
      return convert_block(cast, target, stride, rows, steps.row, keys.size(), columns_of(operand));
    for (int64_t key = keys.start; key < keys.end; ++key, target += stride) {
      convert_block(cast, target, 1, problem_.key_row(matrix, operand, key), steps.column,
                    columns_of(operand), 1);
    }
  }

  // They are copied, since in place their rows would all fall into a few cache sets.
  void hold(const Task& task, Operand operand, KeyRange keys, float* held, int64_t stride) const {
    if (!paired_) return widen(task.matrix, operand, keys, held, stride);
    const BlockLoop pair = operand == kKey ? paired_->pair_columns : paired_->pair_rows;
    const int64_t columns = columns_of(operand);
    if (problem_.type(operand) == DType::kFloat32 && problem_.steps(operand).column == 1) {
      const auto* rows = problem_.key_row(task.matrix, operand, keys.start);
      return pair(reinterpret_cast<const float*>(rows), problem_.steps(operand).row, keys.size(),
                  columns, held, stride);
    }
    widen(task.matrix, operand, keys, staged_.in(task.scratch), columns);
    pair(staged_.in(task.scratch), columns, keys.size(), columns, held, stride);
  }

  struct Lines {
    int64_t count, written;  // the latter come first
  };

  // The cache lines that a pass is the first to touch. A head's rows are short and far apart, and
  // the CPU does not foresee them. Which keys a new task takes is not known yet.
  Lines list_lines(const Task& task, int64_t pass) const {
    const void** const lines = ahead_.in(task.scratch);
    int64_t count = 0;
    const auto add = [&](Operand operand, const void* first, int64_t rows, int64_t columns) {
      const Steps steps = problem_.steps(operand);
      const int64_t size = size_of(problem_.type(operand));
      const auto* row = static_cast<const std::byte*>(first);
      for (; steps.column == 1 && rows > 0; --rows, row += steps.row * size) {
        for (int64_t i = 0; i < columns * size; i += kAlignment) lines[count++] = row + i;
      }
    };
    if (task.rows == 0) return {};
    int64_t written = 0;
    for (const Operand operand : {kResult, kQuery}) {
      const int64_t run = problem_.is_even(operand) ? task.rows : 1;
      for (int64_t row = task.row; pass == 0 && row < task.row + task.rows; row += run)
        add(operand, problem_.row(task.matrix, operand, row), run, columns_of(operand));
      if (operand == kResult) written = count;
    }
    const KeyRange keys =
        pass == 0 ? KeyRange{0, std::min(block_keys_, problem_.keys)} : keys_of(task, pass);
    for (const Operand operand : {kKey, kValue}) {
      if (keys.size() > 0)
        add(operand, problem_.key_row(task.matrix, operand, keys.start), keys.size(),
            columns_of(operand));
    }
    return {count, written};
  }

  // One pass.

  void attend(const Task& task, int64_t pass, const Task& next, int64_t next_pass) const {
    const KeyRange held = keys_of(task, pass);
    if (held.size() == 0 && problem_.keys > 0) return;
    const auto [lines, written] = list_lines(next, next_pass);
    const int64_t stride = staggered(problem_.features);
    hold(task, kKey, held, held_keys_.in(task.scratch), words_);
    hold(task, kValue, held, held_values_.in(task.scratch), stride);
    for (const Panel& panel : task.panels) {
      const KeyRange keys = panel.taken.within(held);
      if (keys.size() == 0 && problem_.keys > 0) continue;
      const int64_t skipped = keys.start - held.start, fetched = lines * panel.first / task.rows;
      float* const scores = scores_.in(task.scratch);
      if (problem_.has(kBias)) load_by_key<float>(task, panel, kBias, keys, scores);
      const float* const mask = mask_for(task, panel, keys);
      (paired_ ? paired_->attend : routines_.attend)(
          {.queries = held_queries_.in(task.scratch) + panel.first * words_,
           .columns = panel.count,
           .depth = words_,
           .keys = held_keys_.in(task.scratch) + skipped * words_,
           .values = held_values_.in(task.scratch) + (paired_ ? skipped / 2 : skipped) * stride,
           .count = keys.size(),
           .features = problem_.features,
           .key_stride = words_,
           .value_stride = stride,
           .scores = scores,
           .products = problem_.has(kBias) ? staged_.in(task.scratch) : scores,
           .scoring = problem_.scoring,
           .has_bias = problem_.has(kBias),
           .mask = mask,
           .bounds = bounds_for(task, panel, keys),
           .greatest = greatest_.in(task.scratch) + panel.first,
           .totals = totals_.in(task.scratch) + panel.first,
           .sums = sums_.in(task.scratch) + panel.first * problem_.features,
           .is_first = keys.start == panel.taken.start,
           .is_last = keys.end == panel.taken.end,
           .total_of_nothing = problem_.total_of_nothing,
           .ahead = ahead_.in(task.scratch) + fetched,
           .ahead_count = lines * (panel.first + panel.count) / task.rows - fetched,
           .written_count = written - fetched});
    }
  }

  const float* mask_for(const Task& task, const Panel& panel, KeyRange keys) const {
    if (!problem_.has(kMask)) return nullptr;
    load_by_key<uint8_t>(task, panel, kMask, keys, mask_.in(task.scratch));
    return mask_.in(task.scratch);
  }

  const float* bounds_for(const Task& task, const Panel& panel, KeyRange keys) const {
    if (panel.common.within(keys).size() == keys.size()) return nullptr;
    float* const bounds = bounds_.in(task.scratch);
    std::fill_n(bounds, 2 * width_, 0.0f);
    for (int64_t i = 0; i < panel.count; ++i) {
      const KeyRange own = ranges_.in(task.scratch)[panel.first + i];
      bounds[i] = own.start - keys.start, bounds[width_ + i] = own.end - keys.start;
    }
    return bounds;
  }

  // Making sure that skipping changed nothing.

  static float* hidden_sizes(const Frame& frame) {
    return reinterpret_cast<float*>(frame.workspace);
  }

  // The greatest magnitude in the keys that are outside some query's range. It is infinite unless
  // they and their values are finite.
  float hidden_size(const Matrix& matrix, std::byte* scratch) const {
    KeyRange common = {0, problem_.keys};
    for (int64_t row = 0; row < problem_.rows; ++row)
      common = common.within(problem_.range(matrix, row));
    const auto magnitude = [&](Operand operand, KeyRange keys) {
      widen(matrix, operand, keys, staged_.in(scratch), columns_of(operand));
      return routines_.magnitude(staged_.in(scratch), keys.size() * columns_of(operand));
    };
    float size = 0;
    for (const KeyRange side :
         {KeyRange{0, common.start}, {std::max(common.start, common.end), problem_.keys}}) {
      for (int64_t key = side.start; key < side.end; key += block_keys_) {
        const KeyRange keys = side.within({key, key + block_keys_});
        if (std::isinf(magnitude(kValue, keys))) return INFINITY;
        size = std::max(size, magnitude(kKey, keys));
      }
    }
    return size;
  }

  bool may_skip(const Task& task, const Panel& panel, float key_size) const {
    const Scoring& scoring = problem_.scoring;
    const double product = 2.0 * problem_.depth * panel.query_size * key_size;  // after rounding
    const double score = product * std::abs(scoring.scale);
    if (!(product < kSafeScore && score < kSafeScore)) return false;
    if (scoring.fill == -INFINITY) return true;
    const float* const greatest = greatest_.in(task.scratch) + panel.first;
    const double least = *std::min_element(greatest, greatest + panel.count);
    // A large fill rounds the score that it is added to.
    const double hidden = scoring.fill + std::abs(scoring.fill) * 0x1p-22 + score;
    return hidden - least < kNegligible;
  }

  void repeat_doubtful(const Task& task, float key_size) const {
    bool repeats = false;
    for (Panel& panel : task.panels) {
      const bool is_done = panel.taken.size() == problem_.keys || may_skip(task, panel, key_size);
      panel.taken = {0, is_done ? 0 : problem_.keys};
      if (!is_done) start_softmax(task, panel), repeats = true;
    }
    for (int64_t pass = 0; repeats && pass < passes(); ++pass) attend(task, pass, {}, 0);
  }

  const AttentionProblem problem_;
  const Routines& routines_;
  const PairedAttention* paired_;
  int64_t width_;
  int64_t words_;  // that hold a query or a key
  int64_t block_keys_, max_queries_;

  ScratchLayout layout_;
  ScratchArray<float> staged_, held_keys_, held_values_, scores_, mask_, bounds_;
  ScratchArray<float> held_queries_, sums_, greatest_, totals_;  // for each of a block's panels
  ScratchArray<KeyRange> ranges_;
  ScratchArray<Panel> panels_;
  ScratchArray<const void*> ahead_;
};

}  // namespace

Launch plan_flash_attention(const AttentionProblem& problem, const Routines& routines,
                            const PairedAttention* paired, int threads) {
  return Driver::launch(std::make_shared<const Driver>(
      std::make_unique<FlashAttention>(problem, routines, paired), threads));
}

}  // namespace ferrule::cpu
