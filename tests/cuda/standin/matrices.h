// The instructions in which a warp's lanes each bring registers, and take others away.
#pragma once

namespace standin {

// Does the instruction that all 32 lanes of the running warp now wait in.
void finish_collective();

}  // namespace standin
