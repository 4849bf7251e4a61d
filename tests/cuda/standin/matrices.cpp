// mma and ldmatrix, from the tables of fragments in NVIDIA's PTX manual.
#include "matrices.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <bit>
#include <cstring>

#include "grid.h"
#include "intrinsics.h"

namespace standin {
namespace {

struct Registers {
  void* results;
  const unsigned* operands;
  std::array<unsigned, 2> right;
};

// A warp runs on until it meets a barrier, so only one is ever in such an instruction.
std::array<Registers, warp_size> warp_registers;
void (*pending)();

void meet(const Registers& registers, void (*instruction)()) {
  warp_registers[position.thread % warp_size] = registers;
  pending = instruction;
  standin_meet(Meeting::collective, ~0u, 0, 0);
}

template <Operands kType>
float element(unsigned word, int part) {
  const auto half = static_cast<unsigned short>(word >> 16 * part);
  if (kType == Operands::float16) return __half(__half_raw{half});
  if (kType == Operands::bfloat16) return __nv_bfloat16(__nv_bfloat16_raw{half});
  return std::bit_cast<float>(word & ~0x1fffu);
}

template <Operands kType>
void multiply() {
  constexpr int per_word = kType == Operands::tf32 ? 1 : 2, depth = 8 * per_word;
  float a[16][depth], b[depth][8];
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const Registers& own = warp_registers[lane];
    for (int part = 0; part < per_word; ++part) {
      const int group = lane / 4, k = lane % 4 * per_word + part;
      for (int i = 0; i < 4; ++i) {
        a[group + i % 2 * 8][k + i / 2 * depth / 2] = element<kType>(own.operands[i], part);
      }
      for (int i = 0; i < 2; ++i) b[k + i * depth / 2][group] = element<kType>(own.right[i], part);
    }
  }
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    for (int i = 0; i < 4; ++i) {
      float& sum = static_cast<float*>(warp_registers[lane].results)[i];
      for (int k = 0; k < depth; ++k)
        sum += a[lane / 4 + i / 2 * 8][k] * b[k][lane % 4 * 2 + i % 2];
    }
  }
}

template <bool kTransposed>
void share_rows() {
  unsigned short matrices[4][8][8];
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    std::memcpy(matrices[lane / 8][lane % 8], warp_registers[lane].operands, 16);
  }
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int row = lane / 4, column = lane % 4 * 2 + i % 2;
      const auto& matrix = matrices[i / 2];
      std::memcpy(static_cast<char*>(warp_registers[lane].results) + 2 * i,
                  kTransposed ? &matrix[column][row] : &matrix[row][column], 2);
    }
  }
}

}  // namespace

void finish_collective() { pending(); }

void standin_mma(Operands type, float* sums, const unsigned* left, unsigned right0,
                 unsigned right1) {
  constexpr std::array by_type = {multiply<Operands::float16>, multiply<Operands::bfloat16>,
                                  multiply<Operands::tf32>};
  meet({sums, left, {right0, right1}}, by_type[static_cast<int>(type)]);
}

void standin_share_rows(unsigned* words, const unsigned* row, bool transposed) {
  meet({words, row, {}}, transposed ? share_rows<true> : share_rows<false>);
}

}  // namespace standin
