// A warp's product of 16 rows in registers with a matrix in shared memory, on one of four units:
// the tensor cores in float16, bfloat16 or TF32, or the plain float32 ones.
//
// Every unit keeps sums as the tensor cores do, and takes its left operand from the same layout, so
// one product can feed the next without passing through memory. A unit has
//
//   Element, the type of the right operand, and kStep, the depth of one step;
//   left(fragments), which makes a step's left operand from kStep / 8 fragments;
//   multiply(sums, left, corner, pitch), where the right operand is [depth, columns], and
//   multiply_transposed, where it is [columns, depth]. They take an even number of fragments;
//   kPadding and kTransposedPadding, which make a row's pitch such that no bank is met twice;
//   exp(x), as accurate as its operands.
#pragma once

#include "cuda/device/instructions.h"
#include "cuda/device/team.h"

namespace ferrule::cuda {

// A lane's share of 16 x 8 numbers: `at[i][j]` is in row `row() + 8 * i`, column `column() + j`.
struct alignas(16) Fragment {
  static constexpr int kRows = 16, kColumns = 8;

  static int row() { return threadIdx.x % kWarp / 4; }
  static int column() { return threadIdx.x % 4 * 2; }

  // Combines the values of the four lanes that share a row.
  template <class Combine>
  static float row_total(float value, Combine combine) {
    return warp_total<4>(value, combine);
  }

  float at[2][2];
};

struct TensorCores {
  static float exp(float x) { return ptx::exp2(x * 1.44269504f); }
};

template <class Half>
struct HalfUnit : TensorCores {
  using Element = Half;
  static constexpr int kStep = 16, kPadding = 8, kTransposedPadding = 8;

  struct Left {
    uint32_t words[4];
  };

  static Left left(const Fragment* fragments) {
    Left packed;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float (&pair)[2] = fragments[i / 2].at[i % 2];
      packed.words[i] = std::bit_cast<uint32_t>(converted<Half>(Run<float, 2>{{pair[0], pair[1]}}));
    }
    return packed;
  }

  template <int kCount>
  static void multiply(Fragment (&sums)[kCount], const Left& left, const Half* corner, int pitch) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      uint32_t right[4];
      ptx::load_matrices_transposed(right, corner + lane % 16 * pitch + (i + lane / 16) * 8);
      add_pair(&sums[i], left, right);
    }
  }

  template <int kCount>
  static void multiply_transposed(Fragment (&sums)[kCount], const Left& left, const Half* corner,
                                  int pitch) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      uint32_t right[4];
      ptx::load_matrices(right, corner + ((i + lane / 16) * 8 + lane % 8) * pitch + (lane & 8));
      add_pair(&sums[i], left, right);
    }
  }

 private:
  static void add_pair(Fragment* sums, const Left& left, const uint32_t (&right)[4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if constexpr (std::is_same_v<Half, scalar::Float16>) {
        ptx::mma_float16(sums[i].at, left.words, right[2 * i], right[2 * i + 1]);
      } else {
        ptx::mma_bfloat16(sums[i].at, left.words, right[2 * i], right[2 * i + 1]);
      }
    }
  }
};

using Float16Unit = HalfUnit<scalar::Float16>;
using BFloat16Unit = HalfUnit<scalar::BFloat16>;

// The instruction wants a lane to hold steps t and t + 4 of the sum. Their order does not matter,
// so it is given steps 2t and 2t + 1 of both operands.
struct Tf32Unit : TensorCores {
  struct Format {
    static float decode(uint32_t bits) { return std::bit_cast<float>(bits); }
    static uint32_t encode(float x) {
      return x != x ? 0x7fc0'0000 : (std::bit_cast<uint32_t>(x) + 0x1000) & ~0x1fffu;
    }
  };

  using Element = scalar::Narrow<Format, uint32_t>;
  static constexpr int kStep = 8, kPadding = 4, kTransposedPadding = 8;

  struct Left {
    uint32_t words[4];
  };

  static Left left(const Fragment* fragment) {
    Left rounded;
#pragma unroll
    for (int i = 0; i < 4; ++i) rounded.words[i] = Format::encode(fragment->at[i % 2][i / 2]);
    return rounded;
  }

  template <int kCount>
  static void multiply(Fragment (&sums)[kCount], const Left& left, const Element* corner,
                       int pitch) {
    const Element* own = corner + Fragment::column() * pitch + Fragment::row();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      ptx::mma_tf32(sums[i].at, left.words, own[8 * i].bits, own[8 * i + pitch].bits);
    }
  }

  template <int kCount>
  static void multiply_transposed(Fragment (&sums)[kCount], const Left& left, const Element* corner,
                                  int pitch) {
    const Element* own = corner + Fragment::row() * pitch + Fragment::column();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Run<Element, 2> right = run_at<2>(own + 8 * i * pitch);
      ptx::mma_tf32(sums[i].at, left.words, right.at[0].bits, right.at[1].bits);
    }
  }
};

struct Float32Unit {
  using Element = float;
  using Left = Fragment;
  static constexpr int kStep = 8, kPadding = 4, kTransposedPadding = 4;

  static float exp(float x) { return std::exp(x); }
  static Left left(const Fragment* fragment) { return *fragment; }

  template <int kCount>
  static void multiply(Fragment (&sums)[kCount], const Left& left, const float* corner, int pitch) {
#pragma unroll
    for (int k = 0; k < kStep; ++k) {
      const Run<float, 2> factors = column_of(left, k);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const Run<float, 2> right = run_at<2>(corner + k * pitch + 8 * i + Fragment::column());
        add(sums[i], 0, factors, right.at[0]);
        add(sums[i], 1, factors, right.at[1]);
      }
    }
  }

  template <int kCount>
  static void multiply_transposed(Fragment (&sums)[kCount], const Left& left, const float* corner,
                                  int pitch) {
#pragma unroll
    for (int first = 0; first < kStep; first += 4) {
      Run<float, 2> factors[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) factors[k] = column_of(left, first + k);
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i) {
        const int column = i / 2 * 8 + Fragment::column() + i % 2;
        const Run<float, 4> right = run_at<4>(corner + column * pitch + first);
#pragma unroll
        for (int k = 0; k < 4; ++k) add(sums[i / 2], i % 2, factors[k], right.at[k]);
      }
    }
  }

 private:
  // This lane's two rows of a column, from the lane that holds them.
  static Run<float, 2> column_of(const Fragment& left, int k) {
    const auto fetch = [holder = Fragment::row() * 4 + k / 2](unsigned word) {
      return __shfl_sync(kWholeWarp, word, holder);
    };
    return {{shuffled(left.at[0][k % 2], fetch), shuffled(left.at[1][k % 2], fetch)}};
  }

  static void add(Fragment& sums, int column, const Run<float, 2>& factors, float right) {
    sums.at[0][column] = std::fma(factors.at[0], right, sums.at[0][column]);
    sums.at[1][column] = std::fma(factors.at[1], right, sums.at[1][column]);
  }
};

}  // namespace ferrule::cuda
