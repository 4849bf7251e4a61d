#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "runtime/weights.h"

namespace ferrule {

// What a program says of a kernel, besides its name and its operands.
class Attributes {
 public:
  using Value = std::variant<int64_t, double, std::string, Dims, std::vector<std::string>,
                             std::shared_ptr<Weights>, std::vector<std::shared_ptr<Attributes>>>;

  explicit Attributes(std::map<std::string, Value> values) : values_(std::move(values)) {}

  const std::map<std::string, Value>& values() const { return values_; }

  bool has(const std::string& name) const { return values_.contains(name); }

  template <class T>
  T get(const std::string& name) const {
    const auto found = values_.find(name);
    if (found != values_.end()) {
      if (const T* value = std::get_if<T>(&found->second)) return *value;
      if (found->second == Value(Dims{})) return {};  // an empty list has no type of its own
    }
    throw std::invalid_argument("a kernel lacks its attribute " + name);
  }

  bool flag(const std::string& name) const { return get<int64_t>(name) != 0; }
  bool is_set(const std::string& name) const {
    return has(name) && flag(name);
  }  // if it is optional

 private:
  std::map<std::string, Value> values_;
};

}  // namespace ferrule
