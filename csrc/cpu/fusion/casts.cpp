#include "scalar/casts.h"

#include "cpu/fusion/functions.h"
#include "cpu/fusion/scalar_loop.h"
#include "cpu/tensor/dispatch.h"

namespace ferrule::cpu {
namespace {

template <class To, class From>
ElementLoop conversion() {
  return loop_of<To, From>([](From x) { return scalar::convert<To>(x); });
}

template <class T>
ElementLoop codec(bool encodes) {
  return encodes ? conversion<T, scalar::Wide<T>>() : conversion<scalar::Wide<T>, T>();
}

// Between a narrow type and `wide`, or null if those are not a pair.
ElementLoop codec(DType narrow, DType wide, bool encodes) {
  using enum DType;
  using namespace scalar;
  if (wide == kInt32) {
    if (narrow == kInt2) return codec<Int2>(encodes);
    if (narrow == kInt4) return codec<Int4>(encodes);
    if (narrow == kUInt2) return codec<UInt2>(encodes);
    if (narrow == kUInt4) return codec<UInt4>(encodes);
  } else if (wide == kFloat32) {
    if (narrow == kFloat16) return codec<Float16>(encodes);
    if (narrow == kBFloat16) return codec<BFloat16>(encodes);
    if (narrow == kFloat8E5M2) return codec<Float8E5M2>(encodes);
    if (narrow == kFloat8E4M3) return codec<Float8E4M3>(encodes);
    if (narrow == kFloat8E5M2UZ) return codec<Float8E5M2UZ>(encodes);
    if (narrow == kFloat8E4M3UZ) return codec<Float8E4M3UZ>(encodes);
    if (narrow == kFloat6E3M2) return codec<Float6E3M2>(encodes);
    if (narrow == kFloat6E2M3) return codec<Float6E2M3>(encodes);
    if (narrow == kFloat4E2M1) return codec<Float4E2M1>(encodes);
    if (narrow == kFloat8E8M0) return codec<Float8E8M0>(encodes);
  } else if (wide == kFloat64 && narrow == kFloat16 && encodes) {
    return conversion<Float16, double>();
  }
  return nullptr;
}

}  // namespace

ElementLoop cast_loop(DType from, DType to) {
  if (const ElementLoop decode = codec(from, to, false)) return decode;
  if (const ElementLoop encode = codec(to, from, true)) return encode;
  return with_native_type(from, [&]<class From>(From) {
    if (to == DType::kBool) return loop_of<uint8_t, From>([](From x) { return x != 0; });
    return with_native_type(to, []<class To>(To) { return conversion<To, From>(); });
  });
}

ElementLoop cast_loop(const Routines& routines, DType from, DType to) {
  using enum DType;
  if (from == kFloat16 && to == kFloat32) return routines.from_float16;
  if (from == kBFloat16 && to == kFloat32) return routines.from_bfloat16;
  if (from == kFloat32 && to == kBFloat16) return routines.to_bfloat16;
  if (from == kFloat32 && to == kFloat16 && routines.to_float16) return routines.to_float16;
  return cast_loop(from, to);
}

}  // namespace ferrule::cpu
