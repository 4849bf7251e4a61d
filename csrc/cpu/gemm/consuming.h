// Packing weights without ever holding two copies of them.
#pragma once

#include "cpu/gemm/packing.h"

namespace ferrule::cpu {

// Like `PanelFormat::pack`, but for a `source` that nothing will read again. If it is large, its
// pages are given back to the system as the packed ones are taken.
void pack_consuming(const PanelFormat& format, const Layout& plain, std::byte* source,
                    std::byte* packed, int threads);

}  // namespace ferrule::cpu
