// A bundle's `model.program`: a program as it is before its kernels are loaded, and so for any CPU.
//
//   Header
//   for each description: the elements of its tensors, row-major, and then itself
//   Trailer
//
// A description is a series of 64-bit words: whether its kernels may use quick methods, and then a
// Description. A number is a word. A list or a string is its length and then its items, padded to a
// whole word. A struct is its fields in order, and a variant is its index and then its value.
// Tensors and weights may be shared, so each is a number from 1, or 0 for none. The first use of a
// number is followed by a type, a shape and an Extent. Any other pointer is what it points to.
#pragma once

#include <array>
#include <bit>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/model.h"

namespace ferrule::bundle {

static_assert(std::endian::native == std::endian::little);

// What is said of a fault at some site. Each NUL stands for a value that a failed check shows, or
// else for the fault's own message.
using Wording = std::string;

struct Description {
  std::vector<Wording> wordings;  // by site
  Interface interface;
  Program program;
};

// A part of the file.
struct Extent {
  int64_t offset, bytes, checksum;
};

constexpr std::array<char, 8> kMagic = {'\x89', 'F', 'P', 'R', 'O', 'G', '\r', '\n'};

struct Header {
  std::array<char, 8> magic;
  uint64_t source_digest;
};

// Lowering depends on the CPU in one way: whether it multiplies in bfloat16. Where that made no
// difference, these are the same. Otherwise they share the tensors that they have in common.
struct Trailer {
  Extent without_bfloat16, with_bfloat16;
  int64_t checksum;  // of those

  std::span<const std::byte> summed() const {
    return std::as_bytes(std::span(this, 1)).first(sizeof *this - sizeof checksum);
  }
};

// The number of fields in each struct. If one is out of date, `fields_of` does not compile.
template <class T>
constexpr int kFields = 0;
// clang-format off
template <> inline constexpr int kFields<BindElements> = 2;
template <> inline constexpr int kFields<BindShape> = 1;
template <> inline constexpr int kFields<Block> = 4;
template <> inline constexpr int kFields<Branch> = 2;
template <> inline constexpr int kFields<Buffer> = 4;
template <> inline constexpr int kFields<Call> = 7;
template <> inline constexpr int kFields<Check> = 3;
template <> inline constexpr int kFields<Description> = 3;
template <> inline constexpr int kFields<Dimension> = 4;
template <> inline constexpr int kFields<Extent> = 3;
template <> inline constexpr int kFields<FirstSizes> = 3;
template <> inline constexpr int kFields<HostCall> = 1;
template <> inline constexpr int kFields<Interface> = 7;
template <> inline constexpr int kFields<Loop> = 1;
template <> inline constexpr int kFields<Port> = 4;
template <> inline constexpr int kFields<Program> = 4;
template <> inline constexpr int kFields<Segment> = 5;
template <> inline constexpr int kFields<SequenceAction> = 2;
template <> inline constexpr int kFields<SizeInstruction> = 4;
template <> inline constexpr int kFields<SizeRule> = 5;
template <> inline constexpr int kFields<State> = 2;
template <> inline constexpr int kFields<StateGroup> = 4;
template <> inline constexpr int kFields<Step> = 5;
template <> inline constexpr int kFields<View> = 5;
template <class A, class B> constexpr int kFields<std::pair<A, B>> = 2;
// clang-format on

template <class T>
concept Record = kFields<std::remove_const_t<T>> > 0;

// A reference to each.
template <Record T>
auto fields_of(T& record) {
  constexpr int kCount = kFields<std::remove_const_t<T>>;
  if constexpr (kCount == 1) {
    auto& [a] = record;
    return std::tie(a);
  } else if constexpr (kCount == 2) {
    auto& [a, b] = record;
    return std::tie(a, b);
  } else if constexpr (kCount == 3) {
    auto& [a, b, c] = record;
    return std::tie(a, b, c);
  } else if constexpr (kCount == 4) {
    auto& [a, b, c, d] = record;
    return std::tie(a, b, c, d);
  } else if constexpr (kCount == 5) {
    auto& [a, b, c, d, e] = record;
    return std::tie(a, b, c, d, e);
  } else {
    auto& [a, b, c, d, e, f, g] = record;
    return std::tie(a, b, c, d, e, f, g);
  }
}

// The last value of each enumeration.
constexpr auto last_of(Buffer::Kind) { return Buffer::Kind::kTemporary; }
constexpr auto last_of(DType) { return DType::kString; }
constexpr auto last_of(SequenceAction::Kind) { return SequenceAction::Kind::kAsRank; }
constexpr auto last_of(SizeOp) { return SizeOp::kSelect; }
constexpr auto last_of(SizeRule::Kind) { return SizeRule::Kind::kSettles; }
constexpr auto last_of(StateGroup::Update) { return StateGroup::Update::kScatter; }

}  // namespace ferrule::bundle
