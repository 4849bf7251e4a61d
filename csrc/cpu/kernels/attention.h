// What the methods of attention share: where its operands are.
#pragma once

#include <array>

#include "cpu/kernels/kernels.h"
#include "cpu/tensor/block_copy.h"
#include "cpu/tensor/strided_iterator.h"

namespace ferrule::cpu {

// The keys [start, end).
struct KeyRange {
  int64_t start, end;

  int64_t size() const { return std::max<int64_t>(end - start, 0); }
  KeyRange within(KeyRange other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
};

// Attention as matrices, each with keys and values of its own. Query heads that share those make
// one matrix, so that the keys are read once for them all: its rows are each position's heads in
// turn. Where queries have an end, the last position comes first, since it usually has most to do.
class AttentionProblem {
 public:
  enum Operand { kResult, kQuery, kKey, kValue, kBias, kMask, kStart, kEnd, kSink, kOperands };

  // The first row of each operand.
  using Matrix = std::array<std::byte*, kOperands>;

  AttentionProblem(const Signature& signature, const Attributes& attributes);

  bool has(Operand operand) const { return places_[operand].index >= 0; }
  bool has_ranges() const { return has(kStart) || has(kEnd); }
  DType type(Operand operand) const { return places_[operand].type; }
  Steps steps(Operand operand) const { return places_[operand].steps; }

  // Whether all the rows of a matrix are `steps(operand).row` apart.
  bool is_even(Operand operand) const {
    return group_ == 1 || (steps(operand).row == 0 && places_[operand].member_step == 0);
  }

  int64_t matrices() const { return heads_.count(); }
  Matrix matrix(const Frame& frame, int64_t index) const;

  // Of an operand that has a row for each query.
  template <class T = float>
  T* row(const Matrix& matrix, Operand operand, int64_t index) const {
    const Place& place = places_[operand];
    return reinterpret_cast<T*>(matrix[operand]) + index / group_ * place.steps.row +
           index % group_ * place.member_step;
  }

  // Of the keys or the values.
  const std::byte* key_row(const Matrix& matrix, Operand operand, int64_t key) const {
    return matrix[operand] + key * steps(operand).row * places_[operand].bytes;
  }

  KeyRange range(const Matrix& matrix, int64_t index) const {
    const auto bound = [&](Operand operand, int64_t otherwise) {
      return has(operand) ? std::clamp<int64_t>(*row<int64_t>(matrix, operand, index), 0, keys)
                          : otherwise;
    };
    return {bound(kStart, 0), bound(kEnd, keys)};
  }

  // The softmax starts from a query's sink, as from a key that has no value.
  RunningSoftmax first_softmax(const Matrix& matrix, int64_t index) const;

  // Gives a row weights of 0, if their total is NaN and the op asks for that.
  void clear_if_spoiled(const Matrix& matrix, int64_t index, float total) const;

  int64_t positions, rows, keys, depth, features;
  Scoring scoring;
  float total_of_nothing;  // stands for a total of 0, which means that every score is -inf

 private:
  struct Place {
    int index = -1;  // among the kernel's operands
    DType type;
    int64_t bytes, first, member_step;
    Steps steps;
  };

  Place places_[kOperands] = {};
  StridedIterator heads_;
  int64_t group_ = 1;
  bool clears_nan_;
};

// A `paired` one rounds the operands of its products to bfloat16.
Launch plan_flash_attention(const AttentionProblem& problem, const Routines& routines,
                            const PairedAttention* paired, int threads);

bool suits_split_attention(const AttentionProblem& problem);
Launch plan_split_attention(const AttentionProblem& problem, const Routines& routines);

}  // namespace ferrule::cpu
