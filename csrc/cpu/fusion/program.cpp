#include "cpu/fusion/program.h"

#include <algorithm>
#include <array>

#include "cpu/fusion/functions.h"
#include "cpu/fusion/idioms.h"
#include "cpu/tensor/block_copy.h"

namespace ferrule::cpu {
namespace {

constexpr int kMaxArity = 3, kMaxValues = 64;
constexpr int64_t kSlotBytes = FusedLoop::kBlock * 8 + 64;  // the extra line staggers cache sets
constexpr int64_t kShortRow = 16;

std::vector<Instruction> instructions_of(const Attributes& attributes,
                                         std::span<const DType> dtypes) {
  const auto functions = attributes.get<std::vector<std::string>>("functions");
  const auto arguments = attributes.get<Dims>("arguments");
  if (functions.size() >= dtypes.size() || arguments.size() != functions.size() * kMaxArity)
    throw std::invalid_argument("a fused program lacks types or arguments");
  std::vector<Instruction> instructions;
  for (const DType result : dtypes.last(functions.size())) {
    const std::string& function = functions[instructions.size()];
    const auto first = arguments.begin() + instructions.size() * kMaxArity;
    const auto last = std::find(first, first + kMaxArity, -1);
    const size_t own = dtypes.size() - functions.size() + instructions.size();
    if (first == last || std::any_of(first, last, [&](uint64_t value) { return value >= own; }))
      throw std::invalid_argument("a fused function lacks an argument");
    instructions.push_back(
        {function == "cast" ? std::string(name_of(result)) : function, {first, last}});
  }
  return instructions;
}

// Rows that run on from one another are taken as one.
inline void run_loop(ElementLoop loop, std::span<const Strip> strips, Region block) {
  bool is_one_run = true;
  for (const Strip& strip : strips) is_one_run &= strip.row_stride == strip.step * block.columns;
  is_one_run ? loop(strips.data(), 1, block.rows * block.columns)
             : loop(strips.data(), block.rows, block.columns);
}

}  // namespace

FusedProgram::FusedProgram(const Routines& routines, const Attributes& attributes)
    : routines_(routines) {
  for (const std::string& name : attributes.get<std::vector<std::string>>("dtypes"))
    dtypes_.push_back(dtype_named(name));
  const std::span<const DType> dtypes = dtypes_;
  if (dtypes.size() > kMaxValues) throw std::logic_error("a fused program is too long");
  std::vector<Instruction> instructions = instructions_of(attributes, dtypes);
  match_idioms(routines, instructions, dtypes);
  operands_ = static_cast<int>(dtypes.size() - instructions.size());

  std::vector<int> readings(dtypes.size()), places(dtypes.size()), free_places;
  for (const Instruction& instruction : instructions) {
    for (const int value : instruction.arguments) ++readings.at(value);
  }
  for (int value = 0; value < static_cast<int>(dtypes.size()); ++value) {
    places[value] = value;
    if (value < operands_) continue;
    auto [function, arguments, loop] = instructions[value - operands_];
    if (function.empty()) continue;
    const DType from = dtypes[arguments.back()], to = dtypes[value];
    if (!loop) loop = function == name_of(to) ? cast_loop(from, to) : function_loop(function, from);
    if (free_places.empty()) free_places.push_back(operands_ + slots_++);
    places[value] = free_places.back();
    free_places.pop_back();
    for (int& argument : arguments) {
      if (--readings[argument] == 0 && argument >= operands_)
        free_places.push_back(places[argument]);
      argument = places[argument];
    }
    steps_.push_back({loop, arguments, places[value]});
  }
}

FusedLoop::FusedLoop(std::shared_ptr<const FusedProgram> program, std::span<const Layout> operands,
                     bool columns_are_last_axis)
    : program_(std::move(program)) {
  std::vector<Layout> layouts;
  for (int value = 0; const Layout& operand : operands) {
    const DType computed = value == 0 ? program_->dtypes_.back() : program_->dtypes_[value];
    const bool is_rounded = operand.dtype == DType::kBFloat16 && computed == DType::kFloat32;
    if (value == 0 || operand.varies() || is_rounded) {
      layouts.push_back(operand);
      tensors_.push_back({value, size_of(operand.dtype), is_rounded});
    }
    ++value;
  }
  const int rank = operands[0].rank();
  rows_ = StridedIterator(layouts, 0, rank - columns_are_last_axis);
  columns_ = columns_are_last_axis ? StridedIterator(layouts, rank - 1, rank).innermost()
                                   : rows_.pop_innermost();
  if (columns_.size == 1) columns_.strides.fill(1);
  if (columns_.strides[0] != 1) throw std::logic_error("a fused program's result is not dense");
  inner_rows_ = rows_.innermost();
}

std::optional<FusedLoop> plan_after(const std::shared_ptr<const FusedProgram>& program,
                                    const Signature& signature, size_t first) {
  if (!program || program->empty()) return std::nullopt;
  std::vector<Layout> operands(signature.operands.begin() + first - 1, signature.operands.end());
  operands[0] = signature.operands[0];
  return FusedLoop(program, operands, true);
}

int64_t FusedLoop::scratch_bytes() const {
  return (program_->slots_ + tensors_.size()) * kSlotBytes;
}

void FusedLoop::run(const Data& data, std::byte* scratch, Region region) const {
  const FusedProgram& program = *program_;
  // Apart, since a load of a whole Strip would wait for the stores of its parts.
  std::byte* starts[kMaxValues];
  int64_t row_strides[kMaxValues], steps[kMaxValues];
  const auto set = [&](int value, std::byte* start, int64_t row_stride, int64_t step) {
    starts[value] = start, row_strides[value] = row_stride, steps[value] = step;
  };
  const auto strip_of = [&](int value) {
    return Strip{starts[value], row_strides[value], steps[value]};
  };
  for (int value = 1; value < program.operands_; ++value) set(value, data.others[value - 1], 0, 0);

  const auto run_block = [&](Region block) {
    const StridedIterator::Offsets offsets = rows_.offsets(block.row);
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const auto [value, size, is_rounded] = tensors_[i];
      const int64_t row_stride = inner_rows_.strides[i], step = columns_.strides[i];
      std::byte* const start = (i == 0 ? data.result : data.others[value - 1]) +
                               (offsets[i] + block.column * step) * size;
      set(value, start, row_stride, step);
      // Loops take only steps of 0 and 1, and are slow on short rows unless those run on.
      const bool choppy =
          block.columns < kShortRow && block.rows > 1 && row_stride != step * block.columns;
      std::byte* const slot = scratch + (program.slots_ + i) * kSlotBytes;
      if (i > 0 && (choppy || (step != 0 && step != 1))) {
        // Halves go to the end of the slot, so that their floats can have its start.
        set(value, slot + is_rounded * kBlock * sizeof(float), block.columns, 1);
        copy_block(starts[value], {block.columns, 1}, start, {row_stride, step}, block.rows,
                   block.columns, size);
      }
      if (i > 0 && is_rounded) {
        run_loop(program.routines_.from_bfloat16,
                 std::array{Strip{slot, block.columns, 1}, strip_of(value)}, block);
        set(value, slot, block.columns, 1);
      }
    }
    const Strip result = strip_of(0);
    const bool rounds = tensors_[0].is_rounded;
    if (const Strip* sums = data.sums) {
      const int64_t offset =
          (block.row - region.row) * sums->row_stride + block.column - region.column;
      set(0, sums->data + offset * sizeof(int32_t), sums->row_stride, 1);
    }
    for (const FusedProgram::Step& step : program.steps_) {
      &step == &program.steps_.back() && !rounds
          ? set(step.result, result.data, result.row_stride, 1)
          : set(step.result, scratch + (step.result - program.operands_) * kSlotBytes,
                block.columns, 1);
      Strip strips[1 + kMaxArguments];
      for (size_t i = 0; i <= step.arguments.size(); ++i)
        strips[i] = strip_of(i == 0 ? step.result : step.arguments[i - 1]);
      run_loop(step.loop, std::span(strips, 1 + step.arguments.size()), block);
    }
    if (rounds) {
      const Strip last = strip_of(program.empty() ? 0 : program.steps_.back().result);
      run_loop(program.routines_.to_bfloat16, std::array{result, last}, block);
    }
  };

  const int64_t row_end = region.row + region.rows, column_end = region.column + region.columns;
  const int64_t max_rows = std::max<int64_t>(kBlock / region.columns, 1);
  for (int64_t row = region.row, rows; row < row_end; row += rows) {
    rows = std::min({max_rows, row_end - row, inner_rows_.size - row % inner_rows_.size});
    for (int64_t column = region.column; column < column_end; column += kBlock)
      run_block({row, rows, column, std::min(kBlock, column_end - column)});
  }
}

}  // namespace ferrule::cpu
