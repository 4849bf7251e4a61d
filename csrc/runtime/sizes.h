// Arithmetic on sizes, and the error that a run ends with when its inputs are at fault.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "platform/compiler.h"

namespace ferrule {

using Dims = std::vector<int64_t>;

// No dimension and no tensor is larger. The compiler's proofs about sizes rest on the same bound.
constexpr int64_t kMaxSize = int64_t{1} << 48;

// Thrown wherever a run finds a fault in its data. The executor adds the site, an index into the
// compiler's table of source nodes and checks; a failed check gives `values` and no message.
struct RunError : std::runtime_error {
  static constexpr int kNoSite = -1;
  static constexpr int kNamedInMessage = -2;  // as by a host kernel, so that no site is added

  explicit RunError(const std::string& message) : std::runtime_error(message) {}
  RunError(int at, Dims shown) : std::runtime_error(""), site(at), values(std::move(shown)) {}

  int site = kNoSite;
  Dims values;
  std::string note;  // to follow whatever is said of the fault
};

// Calls `action`, and lays at `site` any RunError from it that has no site yet.
template <class Action>
decltype(auto) at_site(int site, Action&& action) {
  try {
    return action();
  } catch (RunError& error) {
    if (error.site == RunError::kNoSite) error.site = site;
    throw;
  }
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Sizes saturate instead of wrapping around, so an absurd one stays absurd and is refused.
inline int64_t saturating_add(int64_t a, int64_t b) {
  using Limits = std::numeric_limits<int64_t>;
  int64_t sum;
  return !platform::add_overflows(a, b, sum) ? sum : a < 0 ? Limits::min() : Limits::max();
}

inline int64_t saturating_multiply(int64_t a, int64_t b) {
  using Limits = std::numeric_limits<int64_t>;
  int64_t product;
  if (!platform::multiply_overflows(a, b, product)) return product;
  return (a < 0) != (b < 0) ? Limits::min() : Limits::max();
}

inline int64_t product(std::span<const int64_t> sizes) {
  int64_t result = 1;
  for (int64_t size : sizes) result = saturating_multiply(result, size);
  return result;
}

inline std::string shape_text(std::span<const int64_t> shape) {
  std::string text;
  for (int64_t size : shape) text.append(text.empty() ? "" : ", ").append(std::to_string(size));
  return std::string("(").append(text).append(")");
}

// The number of elements in a shape that a tensor may have.
inline int64_t checked_count(std::span<const int64_t> shape) {
  int64_t extent = 1;  // of the sizes that are not zero, from which strides are made
  for (int64_t size : shape) {
    extent = size < 0 ? kMaxSize + 1 : saturating_multiply(extent, size == 0 ? 1 : size);
    if (extent > kMaxSize) throw RunError("no tensor can have the shape " + shape_text(shape));
  }
  return product(shape);
}

}  // namespace ferrule
