// Attention without the matrix of scores, on any of the units in fragments.h.
//
// A block passes one head's keys and values through shared memory, kKeys at a time. A warp has 16
// queries in registers. It scores them against a chunk of the keys, rescales its running softmax,
// and adds the weighted values. Where there are too few queries to fill the GPU, `splits` warps
// share the same 16, take different chunks, and merge their softmaxes at the end.
#pragma once

#include "cuda/device/fragments.h"

namespace ferrule::cuda {

// Which rows get weights of 0, where softmax would make them NaN.
enum class ZeroRows { kNone, kMasked, kNan };

// A lane's share of 16 queries' softmaxes and weighted sums so far. Once a score has been NaN or
// +inf the weights are all 0, but still multiply the values, which may be NaN themselves.
template <class Unit, int kCount>
struct RunningSoftmax {
  static RunningSoftmax empty() { return {{scalar::lowest<float>(), scalar::lowest<float>()}}; }

  // Turns scores into their weights.
  template <int kScores>
  void weigh(Fragment (&scores)[kScores]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float highest = top[row];
#pragma unroll
      for (int i = 0; i < 2 * kScores; ++i) {
        highest = scalar::maximum(highest, scores[i / 2].at[row][i % 2]);
      }
      raise(row, Fragment::row_total(highest, Max{}));
#pragma unroll
      for (int i = 0; i < 2 * kScores; ++i) {
        float& score = scores[i / 2].at[row][i % 2];
        score = weight(row, score);
        total[row] += score;
      }
    }
  }

  void merge(const RunningSoftmax& other) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      raise(row, scalar::maximum(top[row], other.top[row]));
      const float factor = weight(row, other.top[row]);
      total[row] += factor * other.total[row];
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i) {
        sums[i / 2].at[row][i % 2] += factor * other.sums[i / 2].at[row][i % 2];
      }
    }
  }

  // What turns a row's sums into its results.
  float normalizer(int row, ZeroRows zero_rows) const {
    const bool masked = top[row] == scalar::lowest<float>();
    const bool zeroed = zero_rows == ZeroRows::kNan || (zero_rows == ZeroRows::kMasked && masked);
    const float sum = Fragment::row_total(total[row], Sum{});
    return sum == 0 && zeroed ? 1 : 1 / sum;
  }

  float weight(int row, float score) const {
    return std::fabs(top[row]) < scalar::highest<float>() ? Unit::exp(score - top[row]) : 0;
  }

  void raise(int row, float highest) {
    const float previous = top[row];
    top[row] = highest;
    const float decay = weight(row, previous);
    total[row] *= decay;
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i) sums[i / 2].at[row][i % 2] *= decay;
  }

  float top[2], total[2];  // the total is of this lane's weights alone
  Fragment sums[kCount];
};

// A block's way from rows of a matrix to a tile of shared memory, with zeros beyond the matrix. It
// goes through registers, so that the loads of several tiles are all under way at once.
template <class Element, int kRows, int kColumns, int kRun>
class Staging {
 public:
  template <class Matrix>
  Staging(Matrix matrix, Index first) {
    const int rows =
        column() < matrix.shape[1] ? scalar::minimum<Index>(matrix.shape[0] - first, kRows) : 0;
    matrix.data = &matrix(first + row(), column());
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (row() + step * kRowsPerStep >= rows) continue;
      runs_[step] =
          std::bit_cast<Packed>(matrix.template read<Element, kRun>({{step * kRowsPerStep, 0}}));
    }
  }

  template <int kPitch>
  void store(Element (&tile)[kRows][kPitch]) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (const int own = row() + step * kRowsPerStep; own < kRows) {
        *reinterpret_cast<Packed*>(&tile[own][column()]) = runs_[step];
      }
    }
  }

 private:
  // In words, or each 16-bit element would take a register of its own.
  using Word = std::conditional_t<kRun == 1, Element, uint32_t>;
  using Packed = Run<Word, kRun * sizeof(Element) / sizeof(Word)>;

  static constexpr int kPerRow = kColumns / kRun, kRowsPerStep = kThreads / kPerRow;
  static constexpr int kSteps = (kRows + kRowsPerStep - 1) / kRowsPerStep;

  // A thread keeps to one column. Those that are left over have no row.
  static int column() { return threadIdx.x % kPerRow * kRun; }
  static int row() {
    return kThreads % kPerRow == 0 || threadIdx.x < kRowsPerStep * kPerRow ? threadIdx.x / kPerRow
                                                                           : kRows;
  }

  Packed runs_[kSteps] = {};
};

// kDepth is the length of a query or key, and kWidth that of a value, each rounded up to 16. Both
// true lengths are multiples of kRun. A chunk has kChunk keys; kKeys / kChunk warps may share.
template <class Unit, int kDepth, int kWidth, int kKeys, int kChunk, int kRun>
class Attention {
 public:
  // There may be one bias.
  template <class Results, class Queries, class Keys, class Values, class... Bias>
  static void run(float scale, ZeroRows zero_rows, int splits, Results results, Queries queries,
                  Keys keys, Values values, Bias... bias) {
    constexpr int kHeadAxes = Results::kAxes - 2;
    __shared__ Shared shared;
    const int warp = threadIdx.x / kWarp, per_block = kWarps / splits * Fragment::kRows;
    const Index rows = results.shape[kHeadAxes], length = keys.shape[kHeadAxes];
    const Index blocks = ceil_div(rows, per_block);
    for (Index n = blockIdx.x; n < results.shape.count(kHeadAxes) * blocks; n += gridDim.x) {
      const auto head = results.shape.position(n / blocks, kHeadAxes);
      const Index first = n % blocks * per_block + warp / splits * Fragment::kRows;
      // Rows beyond the last repeat it, and are not written.
      const Point<2> own = {{scalar::minimum(first + Fragment::row(), rows - 1),
                             scalar::minimum(first + Fragment::row() + 8, rows - 1)}};
      Left asking[kDepth / Unit::kStep];
      read_queries(asking, queries.matrix(head), own);
      Softmax softmax = Softmax::empty();
      for (Index start = 0; start < length; start += kKeys) {
        const Staging<Element, kKeys, kDepth, kRun> next_keys(keys.matrix(head), start);
        const Staging<Element, kKeys, kWidth, kRun> next_values(values.matrix(head), start);
        next_keys.store(shared.tiles.keys);
        next_values.store(shared.tiles.values);
        __syncthreads();
        const int count = first < rows ? scalar::minimum<Index>(length - start, kKeys) : 0;
        for (int chunk = warp % splits * kChunk; chunk < count; chunk += splits * kChunk) {
          attend(softmax, asking, shared.tiles, chunk, [&](float product, int row, int key) {
            if (key >= count) return scalar::lowest<float>();
            return ((product * scale) + ... +
                    bias.matrix(head).template read<float, 1>({{own[row], start + key}}).at[0]);
          });
        }
        __syncthreads();
      }
      if constexpr (kMaySplit) merge(softmax, shared.partial, splits);
      if (warp % splits == 0) {
        write(results.matrix(head), first, softmax, length == 0 ? ZeroRows::kNan : zero_rows);
      }
    }
  }

 private:
  using Element = typename Unit::Element;
  using Left = typename Unit::Left;
  using Softmax = RunningSoftmax<Unit, kWidth / Fragment::kColumns>;

  static constexpr int kFragmentsPerStep = Unit::kStep / Fragment::kColumns;
  static constexpr int kKeyPitch = kDepth + Unit::kTransposedPadding;
  static constexpr int kValuePitch = kWidth + Unit::kPadding;
  static constexpr int kPair = kRun < 2 ? 1 : 2;
  static constexpr bool kMaySplit = kKeys > kChunk;

  struct alignas(16) Tiles {
    Element keys[kKeys][kKeyPitch], values[kKeys][kValuePitch];
  };

  union Shared {
    Tiles tiles;
    Softmax partial[kMaySplit ? kThreads / 2 : 1];
  };

  // Calls `body(fragment, j, column)` for this lane's columns, kPair at a time.
  template <int kCount, class Body>
  static void for_each_column(Index columns, Body body) {
#pragma unroll
    for (int i = 0; i < 2 * kCount; i += kPair) {
      const int column = i / 2 * Fragment::kColumns + Fragment::column() + i % 2;
      if (column < columns) body(i / 2, i % 2, column);
    }
  }

  template <class Matrix>
  static void read_queries(Left (&asking)[kDepth / Unit::kStep], const Matrix& queries,
                           const Point<2>& rows) {
    constexpr int kCount = kDepth / Fragment::kColumns;
    Fragment fragments[kCount] = {};
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      for_each_column<kCount>(queries.shape[1], [&](int i, int j, int column) {
        const auto run = queries.template read<float, kPair>({{rows[row], column}});
#pragma unroll
        for (int k = 0; k < kPair; ++k) fragments[i].at[row][j + k] = run.at[k];
      });
    }
#pragma unroll
    for (int step = 0; step < kDepth / Unit::kStep; ++step) {
      asking[step] = Unit::left(&fragments[step * kFragmentsPerStep]);
    }
  }

  // `score(product, row, key)` gives the score of one of this lane's rows for a key in the tile.
  template <class Score>
  static void attend(Softmax& softmax, const Left (&asking)[kDepth / Unit::kStep],
                     const Tiles& tiles, int chunk, Score score) {
    constexpr int kCount = kChunk / Fragment::kColumns;
    Fragment scores[kCount] = {};
#pragma unroll
    for (int step = 0; step < kDepth / Unit::kStep; ++step) {
      Unit::multiply_transposed(scores, asking[step], &tiles.keys[chunk][step * Unit::kStep],
                                kKeyPitch);
    }
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      const int row = i / 2 % 2, key = i / 4 * Fragment::kColumns + Fragment::column() + i % 2;
      float& product = scores[i / 4].at[row][i % 2];
      product = score(product, row, chunk + key);
    }
    softmax.weigh(scores);
#pragma unroll
    for (int step = 0; step < kChunk / Unit::kStep; ++step) {
      Unit::multiply(softmax.sums, Unit::left(&scores[step * kFragmentsPerStep]),
                     tiles.values[chunk + step * Unit::kStep], kValuePitch);
    }
  }

  // In pairs, into the first of the warps that share their queries.
  static void merge(Softmax& softmax, Softmax* partial, int splits) {
    const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    for (int distance = 1; distance < splits; distance *= 2) {
      const int role = warp % (2 * distance);
      Softmax& passed = partial[warp / (2 * distance) * kWarp + lane];
      if (role == distance) passed = softmax;
      __syncthreads();
      if (role == 0) softmax.merge(passed);
      __syncthreads();
    }
  }

  template <class Matrix>
  static void write(const Matrix& results, Index first, const Softmax& softmax,
                    ZeroRows zero_rows) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float normalizer = softmax.normalizer(row, zero_rows);
      const Index query = first + Fragment::row() + 8 * row;
      if (query >= results.shape[0]) continue;
      for_each_column<kWidth / Fragment::kColumns>(results.shape[1], [&](int i, int j, int column) {
        Run<float, kPair> run;
#pragma unroll
        for (int k = 0; k < kPair; ++k) run.at[k] = softmax.sums[i].at[row][j + k] * normalizer;
        results.write({{query, column}}, run);
      });
    }
  }
};

}  // namespace ferrule::cuda
