// Attention without the matrix of scores. A thread packs one head's keys and values into panels,
// then takes its queries in blocks: scores, softmax and the product with the values all happen
// while the block is in the cache. Rows are normalised last, when they are shortest. The operands
// are read through their strides, so the transposes around attention cost nothing.
#include <cmath>

#include "cpu/gemm.h"
#include "cpu/kernels.h"
#include "cpu/nest.h"
#include "cpu/scratch.h"

namespace ferrule::cpu {
namespace {

enum Operand : size_t { kResult, kQuery, kKey, kValue, kBias };

constexpr int64_t kScoreFloats = 32 * 1024, kMostTiles = 12, kFewestTiles = 2;

class Attention {
 public:
  Attention(const Routines& routines, const Signature& signature, const Attributes& attributes)
      : routines_(routines),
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
    padded_keys_ = round_up(keys_, routines.panel_width);
    score_stride_ = staggered(keys_);
    const int64_t tiles =
        std::clamp(kScoreFloats / score_stride_ / routines.tile_rows, kFewestTiles, kMostTiles);
    blocks_ = ceil_div(queries_, tiles * routines.tile_rows);
    block_rows_ = round_up(ceil_div(queries_, blocks_), routines.tile_rows);
  }

  int64_t scratch_bytes() const { return carve(nullptr).bytes; }

  void operator()(const Frame& frame) const {
    const int64_t cycles =
        std::min(block_rows_, queries_) * (keys_ + 16) * (depth_ + features_ + 32) / 16;
    std::vector<std::pair<const float*, const float*>> packed(
        frame.threads);  // in each one's scratch
    frame.for_ranges(heads_.count() * blocks_, cycles, [&](int64_t begin, int64_t end, int thread) {
      const Scratch scratch = carve(frame.scratch(thread));
      auto& [packed_key, packed_value] = packed[thread];
      for (int64_t item = begin; item < end; ++item) {
        const Nest::Offsets offsets = heads_.offsets(item / blocks_);
        const auto head = [&](size_t operand) {
          return frame.operand<float>(operand) + offsets[operand];
        };
        if (head(kKey) != packed_key || head(kValue) != packed_value) {
          fetch(head(kKey), keys_, depth_, steps_[kKey]);
          fetch(head(kValue), keys_, features_, steps_[kValue]);
          pack(packed_key = head(kKey), packed_value = head(kValue), scratch);
        }
        const int64_t row = item % blocks_ * block_rows_;
        const auto block = [&](size_t operand) {
          return head(operand) + row * steps_[operand].row;
        };
        fetch(block(kQuery), std::min(block_rows_, queries_ - row), depth_, steps_[kQuery]);
        attend(block(kQuery), has_bias_ ? block(kBias) : nullptr,
               std::min(block_rows_, queries_ - row), block(kResult), scratch);
      }
    });
  }

 private:
  struct Scratch {
    float *keys, *values, *scores, *sums;
    const float** rows;
    int64_t bytes;
  };

  Scratch carve(std::byte* start) const {
    Carver memory(start);
    return {memory.take<float>(padded_keys_ * depth_),
            memory.take<float>(keys_ * round_up(features_, routines_.panel_width)),
            memory.take<float>(block_rows_ * score_stride_),
            memory.take<float>(block_rows_),
            memory.take<const float*>(block_rows_),
            memory.bytes()};
  }

  // A head's rows are short and far apart, which the CPU does not foresee.
  static void fetch(const float* matrix, int64_t rows, int64_t columns, Steps steps) {
    for (int64_t row = 0; row < rows && steps.column == 1; ++row) {
      for (int64_t i = 0; i < columns; i += kFloatsPerLine)
        __builtin_prefetch(matrix + row * steps.row + i, 0, 2);
    }
  }

  void pack(const float* key, const float* value, const Scratch& scratch) const {
    const int64_t width = routines_.panel_width;
    const Steps transposed = {steps_[kKey].column, steps_[kKey].row};
    for (int64_t at = 0; at < keys_; at += width) {
      pack_panel(scratch.keys + at * depth_, width, key + at * transposed.column, transposed,
                 depth_, std::min(width, keys_ - at));
    }
    for (int64_t at = 0; at < features_; at += width) {
      pack_panel(scratch.values + at * keys_, width, value + at * steps_[kValue].column,
                 steps_[kValue], keys_, std::min(width, features_ - at));
    }
  }

  void attend(const float* query, const float* bias, int64_t rows, float* result,
              const Scratch& scratch) const {
    multiply(query, steps_[kQuery].row, rows, depth_, scratch.keys, keys_, scratch.scores,
             score_stride_, scratch);
    for (int64_t row = 0; row < rows; ++row) {
      float* scores = scratch.scores + row * score_stride_;
      const float* row_bias = bias == nullptr ? nullptr : bias + row * steps_[kBias].row;
      float& sum = scratch.sums[row] =
          routines_.exponentiate(scores, scale_, row_bias, keys_, scores).sum;
      if (keys_ == 0 || (zero_masked_ && sum == 0) || (zero_nan_ && std::isnan(sum))) {
        std::fill_n(scores, keys_, 0.0f);
        sum = 1;
      }
    }
    multiply(scratch.scores, score_stride_, rows, keys_, scratch.values, features_, result,
             steps_[kResult].row, scratch);
    for (int64_t row = 0; row < rows; ++row, result += steps_[kResult].row) {
      routines_.scale_row(result, 1 / scratch.sums[row], features_, result);
    }
  }

  void multiply(const float* left, int64_t left_stride, int64_t rows, int64_t depth,
                const float* panels, int64_t columns, float* result, int64_t result_stride,
                const Scratch& scratch) const {
    for (int64_t row = 0; row < rows; ++row) scratch.rows[row] = left + row * left_stride;
    for (int64_t at = 0, width = routines_.panel_width; at < columns; at += width) {
      const Output output = {
          result + at, result_stride, std::min(width, columns - at), nullptr, nullptr, false, 0, 0};
      const float* next = panels + (at + width < columns ? at + width : 0) * depth;
      routines_.multiply_panel({{scratch.rows, rows, rows, 1, 0},
                                depth,
                                panels + at * depth,
                                {next, width},
                                false,
                                output});
    }
  }

  const Routines& routines_;
  float scale_;
  bool zero_nan_, zero_masked_, has_bias_;
  Nest heads_;
  Steps steps_[kBias + 1] = {};
  int64_t queries_, keys_, depth_, features_;
  int64_t padded_keys_, score_stride_, blocks_, block_rows_;
};

}  // namespace

Kernel make_attention(const Routines& routines, const Attributes& attributes) {
  return [&routines, attributes](const Signature& signature) {
    const Attention attention(routines, signature, attributes);
    return Launch{attention, attention.scratch_bytes()};
  };
}

}  // namespace ferrule::cpu
