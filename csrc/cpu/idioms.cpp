#include "cpu/idioms.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

namespace ferrule::cpu {
namespace {

// A function of other patterns, or with no function the loop's argument of that number.
struct Pattern {
  std::string_view function;
  std::vector<Pattern> operands;
  int argument = -1;
};

struct Idiom {
  std::string_view loop;
  Pattern pattern;
};

// The longest first.
const std::vector<Idiom>& idioms() {
  static const std::vector<Idiom> known = [] {
    const auto argument = [](int number) { return Pattern{{}, {}, number}; };
    const Pattern x = argument(0), affine = {"add", {{"multiply", {x, argument(1)}}, argument(2)}};
    const Pattern ramp = {"maximum", {affine, argument(3)}};
    const Pattern hard_sigmoid = {"minimum", {ramp, argument(4)}};
    return std::vector<Idiom>{
        {"hard_swish", {"multiply", {x, hard_sigmoid}}},
        {"hard_sigmoid", hard_sigmoid},
        {"ramp", ramp},
        {"leaky", {"where", {{"less", {x, argument(1)}}, {"multiply", {x, argument(2)}}, x}}},
        {"affine", affine},
        {"silu", {"multiply", {x, {"sigmoid", {x}}}}},
    };
  }();
  return known;
}

class Matcher {
 public:
  Matcher(std::span<const Application> applications, std::span<const DType> dtypes)
      : applications_(applications),
        dtypes_(dtypes),
        operands_(static_cast<int>(dtypes.size() - applications.size())) {}

  struct Match {
    std::vector<int> arguments = std::vector<int>(kMostArguments, -1), covered;
  };

  bool matches(const Pattern& pattern, int index, Match& match) const {
    const auto& [function, arguments] = applications_[index];
    if (function != pattern.function) return false;
    const auto in_order = [&](const std::vector<int>& values) {
      Match longer = match;
      for (size_t i = 0; i < values.size(); ++i) {
        if (!is_operand(pattern.operands[i], values[i], longer)) return false;
      }
      match = longer;
      return true;
    };
    const bool commutes = function == "add" || function == "multiply";
    return in_order(arguments) || (commutes && in_order({arguments[1], arguments[0]}));
  }

 private:
  bool is_operand(const Pattern& pattern, int value, Match& match) const {
    if (pattern.argument >= 0) {
      const int earlier = std::exchange(match.arguments[pattern.argument], value);
      return dtypes_[value] == DType::kFloat32 && (earlier < 0 || earlier == value);
    }
    if (value < operands_ || readings(value) != 1) return false;
    match.covered.push_back(value - operands_);
    return matches(pattern, value - operands_, match);
  }

  int64_t readings(int value) const {
    int64_t count = 0;
    for (const Application& reader : applications_)
      count += std::ranges::count(reader.arguments, value);
    return count;
  }

  std::span<const Application> applications_;
  std::span<const DType> dtypes_;
  int operands_;
};

}  // namespace

void join_idioms(std::vector<Application>& applications, const std::vector<DType>& dtypes) {
  const Matcher matcher(applications, dtypes);
  for (int index = static_cast<int>(applications.size()) - 1; index > 0; --index) {
    for (const auto& [loop, pattern] : idioms()) {
      Matcher::Match match;
      if (!matcher.matches(pattern, index, match)) continue;
      std::erase(match.arguments, -1);
      applications[index] = {std::string(loop), match.arguments};
      for (const int covered : match.covered) applications[covered] = {};
      break;
    }
  }
}

}  // namespace ferrule::cpu
