#pragma once

#include <cstdint>

namespace ferrule::bundle {

// Of the source that this runtime was built from. A program names kernels and their attributes,
// which any change to that source may redefine, so it opens only where the digest is its own.
extern const uint64_t kSourceDigest;

}  // namespace ferrule::bundle
