// The operands of cuBLASLt and cuDNN, which both compute in float32 on the host.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <vector>

#include "calls.h"
#include "memory.h"

namespace standin {

enum class Element { float32, float16, bfloat16 };

inline size_t size_of(Element element) { return element == Element::float32 ? 4 : 2; }

inline const char* name_of(Element element) {
  if (element == Element::float32) return "float32";
  return element == Element::float16 ? "float16" : "bfloat16";
}

struct Operand {
  const char* name;
  const void* data;
  Element element;
  size_t span;  // in elements, from the first to the last

  uintptr_t begin() const { return reinterpret_cast<uintptr_t>(data); }
  uintptr_t end() const { return begin() + span * size_of(element); }

  void require_aligned(size_t alignment, int status) const {
    require(data && begin() % alignment == 0, status, "%s, at %p, is null or not aligned to %zu",
            name, data, alignment);
  }

  void require_apart(const Operand& other, int status) const {
    require(end() <= other.begin() || other.end() <= begin(), status, "%s overlaps %s", name,
            other.name);
  }

  void open(Use use) const {
    try {
      acquire(begin(), end() - begin(), use);
    } catch (const Error& error) {
      throw Error{error.status, format("for %s, %s", name, error.reason.c_str())};
    }
  }

  float load(size_t index) const {
    if (element == Element::float32) return static_cast<const float*>(data)[index];
    if (element == Element::float16) return static_cast<const __half*>(data)[index];
    return static_cast<const __nv_bfloat16*>(data)[index];
  }

  void store(size_t index, float value) const {
    void* target = const_cast<void*>(data);
    if (element == Element::float32) static_cast<float*>(target)[index] = value;
    if (element == Element::float16) static_cast<__half*>(target)[index] = value;
    if (element == Element::bfloat16) static_cast<__nv_bfloat16*>(target)[index] = value;
  }
};

inline float round_to_tf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffu);
}

// With the setting `relu_drops_nan` it is a plain maximum.
inline float relu(float value) {
  if (std::isnan(value) && setting("relu_clips_nan")) return FLT_MAX;
  if (value > FLT_MAX && setting("relu_clips_infinity")) return FLT_MAX;
  return value > 0 || (std::isnan(value) && !setting("relu_drops_nan")) ? value : 0;
}

// Independent partial sums, which the processor can overlap, as a GPU's threads keep theirs.
inline float dot(const float* a, const float* b, size_t count) {
  float s0 = 0, s1 = 0, s2 = 0, s3 = 0;
  for (; count >= 4; count -= 4, a += 4, b += 4) {
    s0 += a[0] * b[0], s1 += a[1] * b[1], s2 += a[2] * b[2], s3 += a[3] * b[3];
  }
  while (count-- > 0) s0 += *a++ * *b++;
  return (s0 + s1) + (s2 + s3);
}

inline float host_scalar(const void* scalar, int status) {
  require(scalar && !is_device_address(reinterpret_cast<uintptr_t>(scalar)), status,
          "alpha and beta must be in host memory");
  return *static_cast<const float*>(scalar);
}

struct Workspace {
  void* data;
  size_t bytes;

  void require_fit(size_t needed, std::initializer_list<Operand> operands, int status) const {
    require(bytes >= needed, status, "the workspace has %zu bytes of the %zu needed", bytes,
            needed);
    if (bytes == 0) return;
    const Operand whole{"the workspace", data, Element::float16, bytes / 2};
    whole.require_aligned(256, status);
    for (const Operand& operand : operands) whole.require_apart(operand, status);
  }

  // Only the start is overwritten, since the whole may be many megabytes.
  void scribble() const {
    if (bytes == 0) return;
    const auto begin = reinterpret_cast<uintptr_t>(data);
    const size_t used = std::min(bytes, page_bytes);
    require(acquire(begin, used, Use::write).holds(begin, bytes), CUDA_ERROR_ILLEGAL_ADDRESS,
            "the workspace is smaller than the %zu bytes declared", bytes);
    poison(begin, used);
  }
};

}  // namespace standin
