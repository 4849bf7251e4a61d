#include "cpu/fusion/idioms.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "runtime/sizes.h"

namespace ferrule::cpu {
namespace {

// The expressions between the brackets of "function(first, second)".
std::vector<std::string_view> operands_of(std::string_view expression) {
  std::vector<std::string_view> operands;
  size_t start = expression.find('(') + 1;
  for (size_t at = start, depth = 0; at < expression.size(); ++at) {
    if (depth == 0 && (expression[at] == ',' || expression[at] == ')')) {
      operands.push_back(expression.substr(start, at - start));
      start = at + 2;
    }
    depth += (expression[at] == '(') - (expression[at] == ')');
  }
  return operands;
}

class Matcher {
 public:
  Matcher(std::span<const Instruction> instructions, std::span<const DType> dtypes,
          const Idiom& idiom)
      : instructions_(instructions),
        dtypes_(dtypes),
        idiom_(idiom),
        operands_(static_cast<int>(dtypes.size() - instructions.size())) {}

  struct Match {
    std::vector<int> arguments = std::vector<int>(kMaxArguments, -1), covered;
  };

  bool matches(std::string_view expression, int index, Match& match) const {
    const Instruction& instruction = instructions_[index];
    if (instruction.function != expression.substr(0, expression.find('('))) return false;
    const std::vector<std::string_view> operands = operands_of(expression);
    if (operands.size() != instruction.arguments.size()) return false;
    const auto in_order = [&](const std::vector<int>& values) {
      Match longer = match;
      for (size_t i = 0; i < values.size(); ++i) {
        if (!is_operand(operands[i], values[i], longer)) return false;
      }
      match = longer;
      return true;
    };
    const std::vector<int>& values = instruction.arguments;
    const bool commutes = instruction.function == "add" || instruction.function == "multiply";
    return in_order(values) || (commutes && in_order({values[1], values[0]}));
  }

 private:
  bool is_operand(std::string_view expression, int value, Match& match) const {
    if (expression.size() == 1) {
      const int argument = expression[0] - 'a';
      const int earlier = std::exchange(match.arguments[argument], value);
      return dtypes_[value] == idiom_.arguments[argument] && (earlier < 0 || earlier == value);
    }
    if (value < operands_ || readings(value) != 1) return false;
    match.covered.push_back(value - operands_);
    return matches(expression, value - operands_, match);
  }

  int64_t readings(int value) const {
    int64_t count = 0;
    for (const Instruction& reader : instructions_)
      count += std::ranges::count(reader.arguments, value);
    return count;
  }

  std::span<const Instruction> instructions_;
  std::span<const DType> dtypes_;
  const Idiom& idiom_;
  int operands_;
};

}  // namespace

// As a compiler selects instructions: it finds the cheapest cover of each value's expression from
// the first value to the last, and then takes the covers that are needed from the last to the
// first.
void match_idioms(const Routines& routines, std::span<Instruction> instructions,
                  std::span<const DType> dtypes) {
  constexpr int kScalarLoopCost = 4;  // in vector loops
  struct Cover {
    ElementLoop loop;
    Matcher::Match match;
  };
  const size_t operands = dtypes.size() - instructions.size();
  std::vector<Cover> covers;
  std::vector<int64_t> costs(operands);  // of each value
  const auto cost_of = [&](int own, const std::vector<int>& arguments) {
    int64_t total = own;
    for (const int value : arguments) total += costs[value];
    return std::min(total, kMaxSize);
  };
  for (const Instruction& instruction : instructions) {
    const int index = static_cast<int>(covers.size());
    covers.push_back({nullptr, {instruction.arguments, {}}});
    costs.push_back(cost_of(kScalarLoopCost, instruction.arguments));
    for (const Idiom& idiom : std::span(routines.idioms, routines.idiom_count)) {
      if (!std::string_view(idiom.expression).starts_with(instruction.function)) continue;
      Matcher::Match match;
      if (!Matcher(instructions, dtypes, idiom).matches(idiom.expression, index, match)) continue;
      std::erase(match.arguments, -1);
      const int64_t cost = cost_of(1, match.arguments);
      if (cost < costs.back() || !covers.back().loop)
        costs.back() = cost, covers.back() = {idiom.loop, match};
    }
  }
  for (size_t index = instructions.size(); index-- > 0;) {
    if (instructions[index].function.empty()) continue;
    const auto& [loop, match] = covers[index];
    instructions[index].arguments = match.arguments, instructions[index].loop = loop;
    for (const int covered : match.covered) instructions[covered] = {};
  }
}

}  // namespace ferrule::cpu
