// Flash attention, which never holds the matrix of scores. To the driver, the heads are matrices,
// the queries are rows, and each block of keys is a pass. A thread takes a few panels of one head's
// queries through the keys, and rescales its sums whenever a greater score turns up. All that it
// touches stays in the cache however many keys there are. The operands are read through their
// strides, so the transposes around attention cost nothing.
//
// With a PairedAttention, queries, keys and values are rounded as they are copied into the cache.
#include <cmath>

#include "cpu/gemm/driver.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/block_copy.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {
namespace {

enum Operand : size_t { kResult, kQuery, kKey, kValue, kBias };

constexpr int64_t kMaxKeys = 192, kMaxQueries = 320;
constexpr int64_t kMaxPairedQueries = 768;  // that share the rounding of the keys and values

class Attention final : public Method {
 public:
  Attention(const Routines& routines, const PairedAttention* paired, const Signature& signature,
            const Attributes& attributes)
      : routines_(routines),
        paired_(paired),
        width_(routines.panel_width),
        scale_(static_cast<float>(attributes.get<double>("scale"))),
        zero_nan_(attributes.get<std::string>("zero_rows") == "nan"),
        zero_masked_(attributes.get<std::string>("zero_rows") != "none"),
        has_bias_(signature.operands.size() > kBias),
        heads_(signature.operands, 0, signature.operands[0].rank() - 2) {
    const std::vector<Layout>& operands = signature.operands;
    const int rank = operands[0].rank();
    for (size_t i = 0; i < operands.size(); ++i)
      steps_[i] = {operands[i].strides[rank - 2], operands[i].strides[rank - 1]};
    queries_ = operands[kQuery].shape[rank - 2], depth_ = operands[kQuery].shape[rank - 1];
    keys_ = operands[kValue].shape[rank - 2], features_ = operands[kValue].shape[rank - 1];
    words_ = paired ? ceil_div(depth_, 2) : depth_;
    block_keys_ = round_up(even_part(std::max<int64_t>(keys_, 1), kMaxKeys), routines.tile_rows);
    max_queries_ = round_up(std::min(queries_, paired ? kMaxPairedQueries : kMaxQueries), width_);
    staged_ = layout_.add<float>(
        paired ? std::max(block_keys_, width_) * std::max(depth_, features_) + kFloatsPerLine : 0);
    held_keys_ = layout_.add<float>(block_keys_ * words_ + kFloatsPerLine);
    held_values_ = layout_.add<float>(block_keys_ * staggered(features_));
    scores_ = layout_.add<float>(block_keys_ * width_);
    held_queries_ = layout_.add<float>(max_queries_ * words_);
    sums_ = layout_.add<float>(max_queries_ * features_);
    greatest_ = layout_.add<float>(max_queries_), totals_ = layout_.add<float>(max_queries_);
    ahead_ = layout_.add<const float*>(
        (max_queries_ + block_keys_) *
        (ceil_div(depth_, kFloatsPerLine) + ceil_div(features_, kFloatsPerLine)));
  }

  std::string_view name() const override {
    return paired_ ? "flash_attention_bf16" : "flash_attention";
  }
  int64_t scratch_bytes() const override { return layout_.bytes(); }

  Blocking blocking() const override {
    constexpr int64_t kSetUp = 8;  // what each size costs even when it is 0
    return {.matrices = heads_.count(),
            .rows = queries_,
            .panels = 1,
            .passes = ceil_div(std::max<int64_t>(keys_, 1), block_keys_),
            .tile_rows = width_,
            .max_rows = max_queries_,
            .work = product(std::array{heads_.count(), queries_ + kSetUp, keys_ + kSetUp,
                                       depth_ + features_ + kSetUp})};
  }

  void load(const Worker& worker, RowBlock block, int64_t) const override {
    const Task task = task_of(worker.frame, block);
    for_each_panel(task, [&](int64_t first, int64_t count) {
      float* const panel = held_queries_.in(worker.scratch) + first * words_;
      if (count < width_) std::fill_n(panel, words_ * width_, 0.0f);
      const float* rows = row(task, kQuery, first);
      int64_t stride = steps_[kQuery].row;
      if (paired_) {
        paired_->pair_columns(rows, stride, count, depth_, staged_.in(worker.scratch), words_);
        rows = staged_.in(worker.scratch), stride = words_;
      }
      routines_.transpose(rows, stride, count, words_, panel, width_);
    });
  }

  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override {
    const int64_t key = step.pass * block_keys_;
    const int64_t lines = next.block.rows == 0
                              ? 0
                              : list_lines(task_of(worker.frame, next.block),
                                           next.pass * block_keys_, ahead_.in(worker.scratch));
    attend(task_of(worker.frame, step.block), key, std::min(block_keys_, keys_ - key), lines,
           worker.scratch);
  }

  void finish(const Worker& worker, RowBlock block, int64_t, int64_t) const override {
    const Task task = task_of(worker.frame, block);
    for_each_panel(task, [&](int64_t first, int64_t count) {
      routines_.transpose(sums_.in(worker.scratch) + first * features_, width_, features_, count,
                          task.operands[kResult] + first * steps_[kResult].row,
                          steps_[kResult].row);
    });
    for (int64_t query = 0; zero_nan_ && query < task.queries; ++query) {
      if (std::isnan(totals_.in(worker.scratch)[query])) weigh_by_zero(task, query);
    }
  }

 private:
  // Each operand from the first of `queries` on.
  struct Task {
    float* operands[kBias + 1];
    int64_t queries;
  };

  Task task_of(const Frame& frame, RowBlock block) const {
    const StridedIterator::Offsets offsets = heads_.offsets(block.matrix);
    Task task = {{}, block.rows};
    for (size_t i = 0; i < frame.data.size(); ++i) {
      const int64_t row = i == kKey || i == kValue ? 0 : block.row;
      task.operands[i] = frame.operand<float>(i) + offsets[i] + row * steps_[i].row;
    }
    return task;
  }

  // Calls `body(first, count)` for each panel of queries.
  template <class Body>
  void for_each_panel(const Task& task, Body body) const {
    for (int64_t first = 0; first < task.queries; first += width_)
      body(first, std::min(width_, task.queries - first));
  }

  const float* row(const Task& task, Operand operand, int64_t index) const {
    return task.operands[operand] + index * steps_[operand].row;
  }

  // The cache lines that a block is the first to touch. A head's rows are short and far apart, and
  // the CPU does not foresee them.
  int64_t list_lines(const Task& task, int64_t key, const float** lines) const {
    int64_t count = 0;
    const auto add = [&](Operand operand, int64_t first, int64_t end, int64_t length) {
      if (steps_[operand].column != 1) return;
      for (int64_t index = first; index < end; ++index) {
        for (int64_t i = 0; i < length; i += kFloatsPerLine)
          lines[count++] = row(task, operand, index) + i;
      }
    };
    if (key == 0) add(kQuery, 0, task.queries, depth_), add(kResult, 0, task.queries, features_);
    add(kKey, key, std::min(key + block_keys_, keys_), depth_);
    add(kValue, key, std::min(key + block_keys_, keys_), features_);
    return count;
  }

  // Keys and values are copied, since in place their rows would all fall into a few cache sets.
  void hold(const float* rows, Steps steps, int64_t count, int64_t columns, BlockLoop pair,
            float* held, int64_t stride, std::byte* scratch) const {
    if (!pair) return copy_block(held, {stride, 1}, rows, steps, count, columns, sizeof(float));
    if (steps.column == 1) return pair(rows, steps.row, count, columns, held, stride);
    copy_block(staged_.in(scratch), {columns, 1}, rows, steps, count, columns, sizeof(float));
    pair(staged_.in(scratch), columns, count, columns, held, stride);
  }

  void attend(const Task& task, int64_t key, int64_t keys, int64_t lines,
              std::byte* scratch) const {
    hold(row(task, kKey, key), steps_[kKey], keys, depth_,
         paired_ ? paired_->pair_columns : nullptr, held_keys_.in(scratch), words_, scratch);
    hold(row(task, kValue, key), steps_[kValue], keys, features_,
         paired_ ? paired_->pair_rows : nullptr, held_values_.in(scratch), staggered(features_),
         scratch);
    const auto take_step = paired_ ? paired_->attend : routines_.attend;
    for_each_panel(task, [&](int64_t first, int64_t count) {
      if (has_bias_) {
        routines_.transpose(row(task, kBias, first) + key, steps_[kBias].row, count, keys,
                            scores_.in(scratch), width_);
      }
      const int64_t fetched = lines * first / task.queries;
      take_step({.queries = held_queries_.in(scratch) + first * words_,
                 .columns = count,
                 .depth = words_,
                 .keys = held_keys_.in(scratch),
                 .values = held_values_.in(scratch),
                 .count = keys,
                 .features = features_,
                 .key_stride = words_,
                 .value_stride = staggered(features_),
                 .scores = scores_.in(scratch),
                 .scale = scale_,
                 .has_bias = has_bias_,
                 .greatest = greatest_.in(scratch) + first,
                 .totals = totals_.in(scratch) + first,
                 .sums = sums_.in(scratch) + first * features_,
                 .is_first = key == 0,
                 .is_last = key + keys == keys_,
                 .total_of_nothing = zero_masked_ || keys_ == 0 ? 1.0f : 0.0f,
                 .ahead = ahead_.in(scratch) + fetched,
                 .ahead_count = lines * (first + count) / task.queries - fetched});
    });
  }

  // The result is 0, or NaN where a value is not finite.
  void weigh_by_zero(const Task& task, int64_t query) const {
    float* const result = task.operands[kResult] + query * steps_[kResult].row;
    std::fill_n(result, features_, 0.0f);
    for (int64_t key = 0; key < keys_; ++key) {
      for (int64_t i = 0; i < features_; ++i)
        result[i] += 0 * row(task, kValue, key)[i * steps_[kValue].column];
    }
  }

  const Routines& routines_;
  const PairedAttention* paired_;
  int64_t width_;
  float scale_;
  bool zero_nan_, zero_masked_, has_bias_;
  StridedIterator heads_;
  Steps steps_[kBias + 1] = {};
  int64_t queries_, keys_, depth_, features_;
  int64_t words_;  // that hold a query or a key
  int64_t block_keys_, max_queries_;

  // The queries, and the three after them, have a panel for each of a block's panels of queries.
  ScratchLayout layout_;
  ScratchArray<float> staged_, held_keys_, held_values_, scores_, held_queries_, sums_, greatest_,
      totals_;
  ScratchArray<const float*> ahead_;
};

}  // namespace

Kernel make_attention(Loader& loader, const Attributes& attributes) {
  const Routines& routines = loader.catalog.routines();
  const Microkernel* const kernel =
      attributes.is_set("rounds") ? loader.catalog.find(DType::kBFloat16) : nullptr;
  return [&routines, paired = kernel ? kernel->attention : nullptr,
          attributes](const Signature& signature) {
    return Driver::launch(std::make_shared<const Driver>(
        std::make_unique<Attention>(routines, paired, signature, attributes), signature.threads));
  };
}

}  // namespace ferrule::cpu
