// Taking and leaving AMX's eight registers, each as 16 rows of 64 bytes.
#pragma once

#include <cstdint>

namespace ferrule::cpu::FERRULE_ISA {

// Other libraries shape the registers in their own ways, so this is done anew for each task.
inline void configure_tiles() {
  alignas(64) static constexpr struct {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } kShapes;
  asm volatile("ldtilecfg %0" : : "m"(kShapes));
}

// The system then has 8 KiB less to save for the thread, and its core may sleep deeply.
inline void release_tiles() { asm volatile("tilerelease"); }

}  // namespace ferrule::cpu::FERRULE_ISA
