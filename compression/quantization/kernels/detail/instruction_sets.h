#pragma once

// Include before Highway. Leaves out the x86 instruction sets that add nothing the kernels use,
// since each costs compile time: those between SSE2 and AVX2, and the extensions of AVX-512.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1))
