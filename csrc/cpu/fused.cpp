#include "cpu/fused.h"

#include <algorithm>

#include "cpu/block_copy.h"
#include "cpu/functions.h"
#include "cpu/idioms.h"

namespace ferrule::cpu {
namespace {

constexpr int kMaxArity = 3, kMaxValues = 64;
constexpr int64_t kSlotBytes = FusedLoop::kBlock * 8 + 64;  // the extra line staggers cache sets
constexpr int64_t kShortRow = 16;

bool is_one_run(const Strip& strip, int64_t columns) {
  return strip.row_stride == strip.step * columns;
}

std::vector<Application> applications_of(const Attributes& attributes) {
  const auto arguments = attributes.get<Dims>("arguments");
  std::vector<Application> applications;
  for (const std::string& function : attributes.get<std::vector<std::string>>("functions")) {
    const auto first = arguments.begin() + applications.size() * kMaxArity;
    applications.push_back({function, {first, std::find(first, first + kMaxArity, -1)}});
  }
  return applications;
}

}  // namespace

FusedProgram::FusedProgram(const Routines& routines, const Attributes& attributes) {
  std::vector<DType> dtypes;
  for (const std::string& name : attributes.get<std::vector<std::string>>("dtypes"))
    dtypes.push_back(dtype_named(name));
  if (dtypes.size() > kMaxValues) throw std::logic_error("a fused program is too long");
  std::vector<Application> applications = applications_of(attributes);
  join_idioms(applications, dtypes);
  operands_ = static_cast<int>(dtypes.size() - applications.size());

  std::vector<int> readings(dtypes.size()), free_slots;
  for (const Application& application : applications) {
    for (const int value : application.arguments) ++readings.at(value);
  }
  for (const auto& [function, arguments] : applications) {
    const DType to = dtypes[operands_ + instructions_.size()];
    Instruction& instruction = instructions_.emplace_back(Instruction{nullptr, arguments, 0});
    if (function.empty()) continue;
    const DType from = dtypes[arguments.back()];
    instruction.loop = function == "cast" ? cast_loop(routines, from, to)
                                          : function_loop(routines, function, from);
    if (free_slots.empty()) free_slots.push_back(slots_++);
    instruction.slot = free_slots.back();
    free_slots.pop_back();
    for (const int value : arguments) {
      if (--readings[value] == 0 && value >= operands_)
        free_slots.push_back(instructions_[value - operands_].slot);
    }
  }
}

FusedLoop::FusedLoop(std::shared_ptr<const FusedProgram> program, std::span<const Layout> operands,
                     bool columns_are_last_axis)
    : program_(std::move(program)), rows_(operands, 0, operands[0].rank() - columns_are_last_axis) {
  const int rank = operands[0].rank();
  columns_ =
      columns_are_last_axis ? Nest(operands, rank - 1, rank).innermost() : rows_.pop_innermost();
  if (columns_.size == 1) columns_.strides.fill(1);
  if (columns_.strides[0] != 1) throw std::logic_error("a fused program's result is not dense");
  inner_rows_ = rows_.innermost();
  for (size_t i = 0; i < operands.size(); ++i) element_sizes_[i] = size_of(operands[i].dtype);
}

int64_t FusedLoop::scratch_bytes() const {
  return (program_->slots_ + program_->operands_) * kSlotBytes;
}

[[gnu::flatten]] void FusedLoop::run(std::span<std::byte* const> operands, std::byte* scratch,
                                     Region region) const {
  const int64_t row_end = region.row + region.rows, column_end = region.column + region.columns;
  const int64_t most_rows = std::max<int64_t>(kBlock / region.columns, 1);
  for (int64_t row = region.row, rows; row < row_end; row += rows) {
    rows = std::min({most_rows, row_end - row, inner_rows_.size - row % inner_rows_.size});
    for (int64_t column = region.column; column < column_end; column += kBlock) {
      run_block(operands, scratch, {row, rows, column, std::min(kBlock, column_end - column)});
    }
  }
}

void FusedLoop::run_block(std::span<std::byte* const> operands, std::byte* scratch,
                          Region block) const {
  const FusedProgram& program = *program_;
  const Nest::Offsets offsets = rows_.offsets(block.row);
  const auto slot = [&](int index) {
    return Strip{scratch + index * kSlotBytes, block.columns, 1};
  };
  Strip values[kMaxValues];
  for (int i = 0; i < program.operands_; ++i) {
    const int64_t size = element_sizes_[i], step = columns_.strides[i];
    Strip strip{operands[i] + (offsets[i] + block.column * step) * size, inner_rows_.strides[i],
                step};
    // Loops take only steps of 0 and 1, and are slow on short rows unless those run on.
    const bool choppy =
        block.columns < kShortRow && block.rows > 1 && !is_one_run(strip, block.columns);
    if (i > 0 && (choppy || (step != 0 && step != 1))) {
      const Strip dense = slot(program.slots_ + i);
      copy_block(dense.data, {block.columns, 1}, strip.data, {strip.row_stride, step}, block.rows,
                 block.columns, size);
      strip = dense;
    }
    values[i] = strip;
  }
  Strip* next = values + program.operands_;
  for (const FusedProgram::Instruction& instruction : program.instructions_) {
    *next = &instruction == &program.instructions_.back() ? values[0] : slot(instruction.slot);
    Strip strips[1 + kMostArguments];
    strips[0] = *next++;
    if (instruction.loop == nullptr) continue;
    bool one_run = is_one_run(strips[0], block.columns);
    for (size_t i = 0; i < instruction.arguments.size(); ++i) {
      strips[1 + i] = values[instruction.arguments[i]];
      one_run = one_run && is_one_run(strips[1 + i], block.columns);
    }
    one_run ? instruction.loop(strips, 1, block.rows * block.columns)
            : instruction.loop(strips, block.rows, block.columns);
  }
}

}  // namespace ferrule::cpu
