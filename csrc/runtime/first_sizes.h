// The sizes that state starts with, where neither a first value nor an input gives them. The
// compiler's `first_sizes.py` finds which rule holds for each, and this applies the rules.
#pragma once

#include <string>
#include <vector>

#include "runtime/expression.h"

namespace ferrule {

// It takes the first size that meets its conditions, of these: the one that its kind prefers, the
// known sizes that are related to it, the other known sizes, and 1.
struct SizeRule {
  enum class Kind : uint8_t {
    kGrows,     // prefers 0
    kGuessed,   // data decides its next value, so only a step can show whether it grows
    kPassedOn,  // steps leave it as it is, or exchange it with another
    kSettles,   // prefers where steps take it from 1, which broadcasts to any other size
  };

  Kind kind;
  std::string name;
  Slot next;  // of one that settles: its value after a step
  std::vector<int> related;
  std::vector<Slot> conditions;  // on it, and on the symbols before it
};

// The symbols are those that are known, and then one for each rule. Those that settle come last.
struct FirstSizes {
  int known;
  std::vector<SizeRule> rules;
  std::vector<SizeInstruction> code;

  size_t symbols() const { return known + rules.size(); }

  // The value of every symbol, given at least the known ones.
  Dims choose(Dims values) const;
};

}  // namespace ferrule
