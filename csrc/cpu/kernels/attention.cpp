// Attention without the matrix of scores. A task takes a few panels of one head's queries through
// the keys, a block at a time, and rescales its sums whenever a greater score turns up. All that it
// touches stays in the cache however many keys there are. The operands are read through their
// strides, so the transposes around attention cost nothing.
#include <cmath>

#include "cpu/gemm.h"
#include "cpu/kernels.h"
#include "cpu/nest.h"
#include "cpu/scratch.h"

namespace ferrule::cpu {
namespace {

enum Operand : size_t { kResult, kQuery, kKey, kValue, kBias };

constexpr int64_t kMostKeys = 192, kMostQueries = 288;

class Attention {
 public:
  Attention(const Routines& routines, const Signature& signature, const Attributes& attributes)
      : routines_(routines),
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
    block_keys_ = round_up(even_part(std::max<int64_t>(keys_, 1), kMostKeys), routines.tile_rows);
    panels_ = ceil_div(queries_, width_);
    const int64_t busy = ceil_div(signature.threads, heads_.count());
    blocks_ = std::min(round_up(ceil_div(queries_, kMostQueries), busy), panels_);
  }

  int64_t scratch_bytes() const { return carve(nullptr).bytes; }

  void operator()(const Frame& frame) const {
    const int64_t cycles = queries_ / blocks_ * (keys_ + 8) * (depth_ + features_ + 8) / 16 +
                           keys_ * (depth_ + features_) / 2;
    const int64_t items = heads_.count() * blocks_;
    frame.for_ranges(items, cycles, [&](int64_t begin, int64_t end, int thread) {
      Task next = task_at(frame, begin);
      for (int64_t item = begin; item < end; ++item) {
        const Task task = std::exchange(next, task_at(frame, (item + 1) % items));
        attend(task, next, carve(frame.scratch(thread)));
      }
    });
  }

 private:
  // Each operand from the first of `queries` on.
  struct Task {
    float* operands[kBias + 1];
    int64_t queries;
  };

  // The queries, and the three after them, have a panel for each of a task's panels of queries.
  struct Scratch {
    float *keys, *values, *scores, *queries, *sums, *greatest, *totals;
    const float** ahead;
    int64_t bytes;
  };

  Scratch carve(std::byte* start) const {
    Carver memory(start);
    const int64_t lanes = ceil_div(panels_, blocks_) * width_;
    return {
        memory.take<float>(block_keys_ * depth_),
        memory.take<float>(block_keys_ * staggered(features_)),
        memory.take<float>(block_keys_ * width_),
        memory.take<float>(lanes * depth_),
        memory.take<float>(lanes * features_),
        memory.take<float>(lanes),
        memory.take<float>(lanes),
        memory.take<const float*>((lanes + block_keys_) * (ceil_div(depth_, kFloatsPerLine) +
                                                           ceil_div(features_, kFloatsPerLine))),
        memory.bytes()};
  }

  Task task_at(const Frame& frame, int64_t item) const {
    const auto start = [&](int64_t block) {
      return std::min(panels_ * block / blocks_ * width_, queries_);
    };
    const int64_t first = start(item % blocks_);
    const Nest::Offsets offsets = heads_.offsets(item / blocks_);
    Task task = {{}, start(item % blocks_ + 1) - first};
    for (size_t i = 0; i < frame.data.size(); ++i) {
      const int64_t row = i == kKey || i == kValue ? 0 : first;
      task.operands[i] = frame.operand<float>(i) + offsets[i] + row * steps_[i].row;
    }
    return task;
  }

  // Calls `body(first, count)` for each panel of queries.
  void for_each_panel(const Task& task, auto body) const {
    for (int64_t first = 0; first < task.queries; first += width_)
      body(first, std::min(width_, task.queries - first));
  }

  const float* row(const Task& task, Operand operand, int64_t index) const {
    return task.operands[operand] + index * steps_[operand].row;
  }

  void attend(const Task& task, const Task& next, const Scratch& scratch) const {
    for_each_panel(task, [&](int64_t first, int64_t count) {
      float* const panel = scratch.queries + first * depth_;
      if (count < width_) std::fill_n(panel, depth_ * width_, 0.0f);
      routines_.transpose(row(task, kQuery, first), steps_[kQuery].row, count, depth_, panel,
                          width_);
    });
    for (int64_t key = 0; key == 0 || key < keys_; key += block_keys_) {
      const int64_t end = std::min(key + block_keys_, keys_);
      const int64_t lines =
          end < keys_ ? list_lines(task, end, scratch.ahead) : list_lines(next, 0, scratch.ahead);
      attend_to_block(task, key, end - key, lines, scratch);
    }
    for_each_panel(task, [&](int64_t first, int64_t count) {
      routines_.transpose(scratch.sums + first * features_, width_, features_, count,
                          task.operands[kResult] + first * steps_[kResult].row,
                          steps_[kResult].row);
    });
    for (int64_t query = 0; zero_nan_ && query < task.queries; ++query) {
      if (std::isnan(scratch.totals[query])) weigh_by_zero(task, query);
    }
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
  void attend_to_block(const Task& task, int64_t key, int64_t keys, int64_t lines,
                       const Scratch& scratch) const {
    copy_block(scratch.keys, {depth_, 1}, row(task, kKey, key), steps_[kKey], keys, depth_,
               sizeof(float));
    copy_block(scratch.values, {staggered(features_), 1}, row(task, kValue, key), steps_[kValue],
               keys, features_, sizeof(float));
    for_each_panel(task, [&](int64_t first, int64_t count) {
      if (has_bias_) {
        routines_.transpose(row(task, kBias, first) + key, steps_[kBias].row, count, keys,
                            scratch.scores, width_);
      }
      const int64_t fetched = lines * first / task.queries;
      routines_.attend({.queries = scratch.queries + first * depth_,
                        .columns = count,
                        .depth = depth_,
                        .keys = scratch.keys,
                        .values = scratch.values,
                        .count = keys,
                        .features = features_,
                        .key_stride = depth_,
                        .value_stride = staggered(features_),
                        .scores = scratch.scores,
                        .scale = scale_,
                        .has_bias = has_bias_,
                        .greatest = scratch.greatest + first,
                        .totals = scratch.totals + first,
                        .sums = scratch.sums + first * features_,
                        .is_first = key == 0,
                        .is_last = key + keys == keys_,
                        .total_of_nothing = zero_masked_ || keys_ == 0 ? 1.0f : 0.0f,
                        .ahead = scratch.ahead + fetched,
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
  int64_t width_;
  float scale_;
  bool zero_nan_, zero_masked_, has_bias_;
  Nest heads_;
  Steps steps_[kBias + 1] = {};
  int64_t queries_, keys_, depth_, features_;
  int64_t block_keys_, panels_, blocks_;
};

}  // namespace

Kernel make_attention(const Routines& routines, const Attributes& attributes) {
  return [&routines, attributes](const Signature& signature) {
    const Attention attention(routines, signature, attributes);
    return Launch{attention, attention.scratch_bytes()};
  };
}

}  // namespace ferrule::cpu
