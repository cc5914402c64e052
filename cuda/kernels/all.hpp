// The source of every kernel in list.hpp.
#pragma once

#include "kernels/dequantize.hpp"
#include "kernels/gemm_library.hpp"
#include "kernels/gemm_mma_sync.hpp"
#include "kernels/gemm_portable.hpp"
#include "kernels/gemm_tcgen05.hpp"
#include "kernels/gemm_wgmma.hpp"
#include "kernels/maxima.hpp"
#include "kernels/pack.hpp"
#include "kernels/quantize.hpp"
#include "kernels/sweep.hpp"
