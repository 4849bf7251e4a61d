// Attention by a few queries, as when a language model takes a step. Its time is that of reading
// the keys and values, so they are read once, in place and as they are stored, while the next are
// prefetched. There are too few queries to share out, so the keys are split instead: each task
// takes a chunk of them, and the chunks' sums are merged afterwards.
//
// Chunks have a fixed size and are merged in order. A query's result so depends neither on the
// number of threads nor on the queries that come with it.
#include "cpu/kernels/attention.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {
namespace {

using enum AttentionProblem::Operand;
using Matrix = AttentionProblem::Matrix;

constexpr int64_t kMaxPositions = 8;
constexpr int64_t kMinSharedCycles = 6000;

class SplitAttention {
 public:
  SplitAttention(const AttentionProblem& problem, const Routines& routines)
      : problem_(problem),
        routines_(routines),
        chunks_(ceil_div(problem.keys, kChunkKeys)),
        row_floats_(problem.features + sizeof(RunningSoftmax) / sizeof(float)),
        chunk_floats_(round_up(problem.rows * row_floats_, kFloatsPerLine)) {}

  int64_t scratch_bytes() const { return problem_.rows * sizeof(ChunkQuery); }
  int64_t workspace_bytes() const {
    return product(std::array<int64_t, 4>{problem_.matrices(), chunks_, chunk_floats_, 4});
  }

  void operator()(const Frame& frame) const {
    const int64_t tasks = problem_.matrices() * chunks_;
    const int64_t vectors = ceil_div(problem_.depth + problem_.features, routines_.lanes);
    const int64_t cycles =
        product(std::array{problem_.matrices(), problem_.keys, problem_.rows + 2, vectors + 1});
    const int64_t threads = std::min<int64_t>({frame.threads, tasks, cycles / kMinSharedCycles});
    parallel_for(std::max<int>(threads, 1), tasks,
                 [&](int64_t task, int thread) { attend(frame, task, thread); });
    frame.for_ranges(problem_.matrices() * problem_.rows, chunks_ * vectors,
                     [&](int64_t begin, int64_t end, int) { merge(frame, begin, end); });
  }

 private:
  KeyRange keys_of(int64_t task) const {
    const int64_t start = task % chunks_ * kChunkKeys;
    return {start, std::min(start + kChunkKeys, problem_.keys)};
  }

  StoredRows rows_of(const Matrix& matrix, AttentionProblem::Operand operand, KeyRange keys) const {
    return {.data = problem_.key_row(matrix, operand, keys.start),
            .type = problem_.type(operand),
            .count = keys.size(),
            .columns = operand == kKey ? problem_.depth : problem_.features,
            .stride = problem_.steps(operand).row};
  }

  float* partial(const Frame& frame, int64_t task, int64_t row) const {
    return reinterpret_cast<float*>(frame.workspace) + task * chunk_floats_ + row * row_floats_;
  }

  void attend(const Frame& frame, int64_t task, int thread) const {
    const Matrix matrix = problem_.matrix(frame, task / chunks_);
    const KeyRange keys = keys_of(task);
    auto* const queries = reinterpret_cast<ChunkQuery*>(frame.scratch(thread));
    for (int64_t row = 0; row < problem_.rows; ++row) {
      const KeyRange seen = problem_.range(matrix, row);
      queries[row] = {
          .query = problem_.row(matrix, kQuery, row),
          .bias = problem_.has(kBias) ? problem_.row(matrix, kBias, row) + keys.start : nullptr,
          .mask = problem_.has(kMask) ? problem_.row<uint8_t>(matrix, kMask, row) + keys.start
                                      : nullptr,
          .start = static_cast<float>(seen.start - keys.start),
          .end = static_cast<float>(seen.end - keys.start),
          .partial = partial(frame, task, row)};
    }
    const int64_t next = std::min(task + 1, problem_.matrices() * chunks_ - 1);
    routines_.attend_chunk(
        {.queries = queries,
         .rows = problem_.rows,
         .keys = rows_of(matrix, kKey, keys),
         .values = rows_of(matrix, kValue, keys),
         .next_keys = rows_of(problem_.matrix(frame, next / chunks_), kKey, keys_of(next)),
         .scoring = problem_.scoring});
  }

  void merge(const Frame& frame, int64_t begin, int64_t end) const {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t index = item / problem_.rows, row = item % problem_.rows;
      const Matrix matrix = problem_.matrix(frame, index);
      const float total = routines_.merge_chunks({.partials = partial(frame, index * chunks_, row),
                                                  .count = chunks_,
                                                  .stride = chunk_floats_,
                                                  .features = problem_.features,
                                                  .first = problem_.first_softmax(matrix, row),
                                                  .total_of_nothing = problem_.total_of_nothing,
                                                  .result = problem_.row(matrix, kResult, row)});
      problem_.clear_if_spoiled(matrix, row, total);
    }
  }

  AttentionProblem problem_;
  const Routines& routines_;
  int64_t chunks_, row_floats_, chunk_floats_;
};

}  // namespace

bool suits_split_attention(const AttentionProblem& problem) {
  return problem.positions <= kMaxPositions && problem.keys > 0 &&
         problem.steps(kKey).column == 1 && problem.steps(kValue).column == 1;
}

Launch plan_split_attention(const AttentionProblem& problem, const Routines& routines) {
  const SplitAttention method(problem, routines);
  return {.run = method,
          .scratch_bytes = method.scratch_bytes(),
          .workspace_bytes = method.workspace_bytes(),
          .method = "split_attention"};
}

}  // namespace ferrule::cpu
