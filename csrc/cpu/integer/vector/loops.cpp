// Compiled for each instruction set that the float routines are.
#include "cpu/integer/vector/chain.h"
#include "cpu/integer/vector/codes.h"
#include "cpu/integer/vector/packed.h"

namespace ferrule::cpu::FERRULE_ISA {

constinit const Loops kLoops = {
    .run_chain = run_chain,
    .copy_codes = copy_codes,
    .pool_codes = pool_codes,
    .depthwise = depthwise_codes,
    .sum_codes = sum_codes,
    .subtract_outer = subtract_outer,
    .expand_panel = expand_panel,
    .multiply_packed = multiply_packed,
};

}  // namespace ferrule::cpu::FERRULE_ISA
