// Compiled for each instruction set that has its own way to multiply bytes.
#if defined(__AMX_INT8__) || defined(__AMXINT8__)
#define FERRULE_HAS_TILES
#include "cpu/integer/vector/tiles.h"
#else
#include "cpu/integer/vector/dot.h"
#endif

namespace ferrule::cpu::FERRULE_ISA {

#if defined(FERRULE_HAS_TILES)
constinit const Multiplier kMultiplier = {
    .name = FERRULE_ISA_NAME,
    .tile_rows = kTileSide,
    .panel_width = kTilePanelWidth,
    .depth_unit = kTileDepth,
    .any = {multiply_in_tiles, nullptr, 1, 0},
    .small = {multiply_in_tiles, nullptr, 1, 0},
    .enter = configure_tiles,
    .leave = release_tiles,
};
#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
constinit const Multiplier kMultiplier = multiplier_of<Fused>(FERRULE_ISA_NAME);
#elif defined(__AVX2__)
constinit const Multiplier kMultiplier = multiplier_of<Widened, Saturating>(FERRULE_ISA_NAME);
#else
constinit const Multiplier kMultiplier = multiplier_of<Widened>(FERRULE_ISA_NAME);
#endif

}  // namespace ferrule::cpu::FERRULE_ISA
