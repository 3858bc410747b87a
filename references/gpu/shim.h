// Enough of CUDA for a host compiler to build the kernels. The threads of a grid run one after another.

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __forceinline__ inline

#define fabs __builtin_fabs
#define sqrt __builtin_sqrt
#define floor __builtin_floor
#define rint __builtin_rint
#define fma __builtin_fma
#define copysign __builtin_copysign

static thread_local struct { unsigned x; } blockIdx, threadIdx, blockDim, gridDim;

static inline double __longlong_as_double(long long x) { double y; __builtin_memcpy(&y, &x, 8); return y; }
static inline long long __double_as_longlong(double x) { long long y; __builtin_memcpy(&y, &x, 8); return y; }
static inline unsigned __float_as_uint(float x) { unsigned y; __builtin_memcpy(&y, &x, 4); return y; }

typedef unsigned long long shim_bits;
static inline void atomicOr(shim_bits *at, shim_bits x) { *at |= x; }
static inline void atomicMax(shim_bits *at, shim_bits x) { *at = x > *at ? x : *at; }
static inline shim_bits atomicAdd(shim_bits *at, shim_bits x) { return (*at += x) - x; }

// Last thread first, so that nothing can lean on an order that a GPU does not keep.
#define LAUNCHER(call)                                                              \
    extern "C" void launch(unsigned blocks, unsigned threads, const long long *w) { \
        gridDim.x = blocks, blockDim.x = threads;                                   \
        for (blockIdx.x = blocks; blockIdx.x-- > 0;)                                \
            for (threadIdx.x = threads; threadIdx.x-- > 0;) call;                   \
    }
