#include "cpu/fusion/idioms.h"

#include <algorithm>
#include <string_view>
#include <utility>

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
  Matcher(std::span<const Instruction> instructions, std::span<const DType> dtypes, const Idiom& idiom)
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
    for (const Instruction& reader : instructions_) count += std::ranges::count(reader.arguments, value);
    return count;
  }

  std::span<const Instruction> instructions_;
  std::span<const DType> dtypes_;
  const Idiom& idiom_;
  int operands_;
};

}  // namespace

void match_idioms(const Routines& routines, std::span<Instruction> instructions,
                  std::span<const DType> dtypes) {
  for (int index = static_cast<int>(instructions.size()) - 1; index >= 0; --index) {
    Instruction& last = instructions[index];
    for (const Idiom& idiom : std::span(routines.idioms, routines.idiom_count)) {
      if (!std::string_view(idiom.expression).starts_with(last.function)) continue;
      Matcher::Match match;
      if (!Matcher(instructions, dtypes, idiom).matches(idiom.expression, index, match)) continue;
      std::erase(match.arguments, -1);
      last.arguments = match.arguments, last.loop = idiom.loop;
      for (const int covered : match.covered) instructions[covered] = {};
      break;
    }
  }
}

}  // namespace ferrule::cpu
