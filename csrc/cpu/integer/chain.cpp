#include "cpu/integer/chain.h"

#include <cstring>

#include "cpu/functions.h"
#include "cpu/integer/kernels.h"
#include "cpu/integer/sets.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kFoldedRow =
    64;                           // elements: a whole number of tiles' rows in any instruction set
constexpr int64_t kPiece = 4096;  // of a long row, that threads share out

ChainOp op_named(std::string_view name) {
  using enum ChainOp;
  static constexpr std::pair<std::string_view, ChainOp> kOps[] = {
      {"load", kLoad},
      {"keep", kKeep},
      {"add", kAdd},
      {"subtract", kSubtract},
      {"multiply", kMultiply},
      {"divide", kDivide},
      {"divide_for_codes", kDivideForCodes},
      {"minimum", kMinimum},
      {"maximum", kMaximum},
      {"add_integer", kAddInteger},
      {"subtract_integer", kSubtractInteger},
      {"round", kRound},
      {"to_float", kToFloat},
      {"to_integer", kToInteger},
      {"quantize", kQuantize},
  };
  for (const auto& [known, op] : kOps) {
    if (known == name) return op;
  }
  return kCall;
}

bool is_scalar(const Layout& layout) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] != 1 && layout.strides[axis] != 0) return false;
  }
  return size_of(layout.dtype) == sizeof(uint32_t);
}

}  // namespace

Chain::Chain(const Routines& routines, const Attributes& attributes) : loops_(loops_for(routines)) {
  const Dims sources = attributes.get<Dims>("sources"), ranges = attributes.get<Dims>("ranges");
  size_t next = 0;
  for (const std::string& name : attributes.get<std::vector<std::string>>("steps")) {
    const ChainOp op = op_named(name);
    const ElementLoop loop =
        op == ChainOp::kCall ? function_loop(routines, name, DType::kFloat32) : nullptr;
    const auto end = [&] {
      return op == ChainOp::kQuantize ? static_cast<float>(ranges.at(next++)) : 0;
    };
    steps_.push_back({op, false, static_cast<int>(sources.at(steps_.size())), loop, end(), end()});
  }
}

Chain::Planned Chain::plan(const Signature& signature, size_t first, bool has_sums) const {
  const auto operands = std::span(signature.operands).subspan(first);
  std::vector<Layout> layouts = {signature.operands[0]};
  std::vector<size_t> tensors = {0}, scalars, places;
  for (size_t i = 0; i < operands.size(); ++i) {
    std::vector<size_t>& kind = is_scalar(operands[i]) ? scalars : tensors;
    places.push_back(kind.size());
    kind.push_back(first + i);
    if (&kind == &tensors) layouts.push_back(operands[i]);
  }
  Planned planned(loops_, layouts, has_sums);
  for (ChainStep step : steps_) {
    const int operand = step.source - 1, slot = operand - static_cast<int>(operands.size());
    if (step.source == 0) {
      step.source = static_cast<int>(tensors.size());
    } else if (slot >= 0) {
      step.source = kMostChainTensors + slot;
      planned.slots_ = std::max(planned.slots_, slot + 1);
    } else if (operand >= 0) {
      step.source = static_cast<int>(places[operand]);
      step.is_scalar = is_scalar(operands[operand]);
      if (operands[operand].dtype == DType::kUInt8) step.op = ChainOp::kLoadUnsigned;
      if (operands[operand].dtype == DType::kInt8) step.op = ChainOp::kLoadSigned;
    }
    planned.steps_.push_back(step);
  }
  if (tensors.size() + has_sums > kMostChainTensors || scalars.size() > kMostChainScalars ||
      planned.slots_ > kMostChainSlots) {
    throw std::logic_error("a chain is too long");
  }
  planned.tensors_ = std::move(tensors), planned.scalars_ = std::move(scalars);
  return planned;
}

Chain::Planned::Planned(const Loops& loops, std::span<const Layout> tensors, bool has_sums)
    : loops_(&loops),
      rows_(tensors, 0, tensors[0].rank() - has_sums),
      has_sums_(has_sums),
      result_is_signed_(tensors[0].dtype == DType::kInt8) {
  const int rank = tensors[0].rank();
  columns_ = has_sums ? Nest(tensors, rank - 1, rank).innermost() : rows_.pop_innermost();
  if (columns_.size == 1) columns_.strides.fill(1);
  if (columns_.strides[0] != 1) throw std::logic_error("a chain's result is not dense");
  inner_rows_ = rows_.innermost();
  for (size_t i = 0; i < tensors.size(); ++i) sizes_[i] = size_of(tensors[i].dtype);
}

void Chain::Planned::run(const Frame& frame, Region region, uint32_t* sums,
                         int64_t sums_stride) const {
  uint32_t scalars[kMostChainScalars];
  for (size_t i = 0; i < scalars_.size(); ++i)
    std::memcpy(scalars + i, frame.data[scalars_[i]], sizeof *scalars);
  ChainTensor tensors[kMostChainTensors];
  const int count = static_cast<int>(tensors_.size()) + has_sums_;
  const auto run_block = [&](int64_t rows, int64_t columns) {
    loops_->run_chain({steps_.data(), steps_.data() + steps_.size(), tensors, scalars, count,
                       slots_, result_is_signed_, rows, columns});
  };
  for (int64_t done = 0, rows; done < region.rows; done += rows) {
    const int64_t row = region.row + done;
    rows = std::min(region.rows - done, inner_rows_.size - row % inner_rows_.size);
    const Nest::Offsets offsets = rows_.offsets(row);
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const int64_t size = sizes_[i], step = columns_.strides[i] * size;
      tensors[i] = {frame.data[tensors_[i]] + offsets[i] * size + region.column * step,
                    inner_rows_.strides[i] * size, step, size};
    }
    if (has_sums_) {
      constexpr int64_t kSize = sizeof *sums;
      tensors[count - 1] = {reinterpret_cast<std::byte*>(sums + done * sums_stride),
                            sums_stride * kSize, kSize, kSize};
    }
    int64_t columns = region.columns;
    if (rows == 1 && columns > kFoldedRow) {  // a tile has several rows, so one is cut into many
      const auto all = std::span(tensors, count);
      for (ChainTensor& tensor : all) tensor.row_stride = tensor.step * kFoldedRow;
      run_block(columns / kFoldedRow, kFoldedRow);
      for (ChainTensor& tensor : all) tensor.data += columns / kFoldedRow * tensor.row_stride;
      columns %= kFoldedRow;
    }
    run_block(rows, columns);
  }
}

Kernel make_chain(const Routines& routines, const Attributes& attributes) {
  return [chain = Chain(routines, attributes)](const Signature& signature) {
    return Launch{[planned = chain.plan(signature, 1, false)](const Frame& frame) {
      const int64_t columns = planned.columns(), pieces = ceil_div(columns, kPiece);
      const auto run = [&](int64_t begin, int64_t end, int) {
        if (pieces == 1) return planned.run(frame, {begin, end - begin, 0, columns});
        for (int64_t item = begin; item < end; ++item) {
          const int64_t column = item % pieces * kPiece;
          planned.run(frame, {item / pieces, 1, column, std::min(kPiece, columns - column)});
        }
      };
      frame.for_ranges(planned.rows() * pieces, columns / pieces, run);
    }};
  };
}

}  // namespace ferrule::cpu
