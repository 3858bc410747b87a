// What every kernel starts with. Every argument of a kernel is a 64-bit word.
// Narrow floats are converted through their bits, because CuPy compiles with -ftz=true.

typedef long long word;
typedef unsigned long long bits;

#define INLINE static __device__ __forceinline__
#define EACH_TASK(task, count)                                                    \
    for (word task = (word)blockIdx.x * blockDim.x + threadIdx.x; task < (count); \
         task += (word)gridDim.x * blockDim.x)

// In the order of formats.DTYPES.
enum { FLOAT64, FLOAT32, FLOAT16, BFLOAT16, E5M2, E4M3, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64, BOOL };

INLINE double from_bits(bits x) { return __longlong_as_double((word)x); }
INLINE bits to_bits(double x) { return (bits)__double_as_longlong(x); }
INLINE double power_of_two(int exponent) { return from_bits((bits)(1023 + exponent) << 52); }

#define inf from_bits(0x7ffULL << 52)
#define nan from_bits(0xfffULL << 51)

INLINE double where(bool condition, double a, double b) { return condition ? a : b; }
INLINE double binade(double x) { return from_bits(to_bits(x) & 0x7ffULL << 52); }
INLINE double exponent(double x) { return (double)((int)(to_bits(x) >> 52) - 1023); }
INLINE double powtwo(double n) { return from_bits(to_bits(n + (4503599627370496.0 + 1023.0)) << 52); }

// Lined up with float64's fields, a narrow float is off by a power of two, subnormal or not.
INLINE double widened(bits x, int exponent_bits, int fraction_bits) {
    bits size = x & ((1ULL << (exponent_bits + fraction_bits)) - 1);
    bits top = (1ULL << exponent_bits) - 1;
    bits aligned = (x >> (exponent_bits + fraction_bits) << 63) | (size << (52 - fraction_bits));
    return size >> fraction_bits == top ? from_bits(aligned | 0x7ffULL << 52)
                                        : from_bits(aligned) * power_of_two(1023 - (int)(top >> 1));
}

// x must be a value of the narrow format.
INLINE bits narrowed(double x, int exponent_bits, int fraction_bits) {
    bits top = (1ULL << exponent_bits) - 1;
    bits aligned = to_bits(fabs(x) < inf ? x * power_of_two((int)(top >> 1) - 1023) : x);
    bits size = aligned >> (52 - fraction_bits) & ((1ULL << (exponent_bits + fraction_bits)) - 1);
    return aligned >> 63 << (exponent_bits + fraction_bits) | size;
}

// With one more exponent bit, all of its values are finite ones.
INLINE double widened_e4m3(bits x) { return (x & 0x7f) == 0x7f ? nan : widened(x >> 7 << 8 | (x & 0x7f), 5, 3) * 256.0; }

INLINE bits narrowed_e4m3(double x) {
    bits wider = narrowed(x / 256.0, 5, 3);
    return fabs(x) < inf ? wider >> 8 << 7 | (wider & 0x7f) : 0x7f;
}

INLINE double widened_float32(word at) {
#ifdef __CUDA_ARCH__
    double x;  // -ftz does not reach an instruction that is written out
    asm("cvt.f64.f32 %0, %1;" : "=d"(x) : "f"(*(float *)at));
    return x;
#else
    return widened(*(unsigned *)at, 8, 23);
#endif
}

// An error in ulps is not a float32 yet, so a normal one goes through the rounding conversion.
INLINE unsigned narrowed_float32(double x) {
    return fabs(x) > power_of_two(-126) ? __float_as_uint((float)x) : (unsigned)narrowed(x, 8, 23);
}

INLINE double high_half(word dtype, word at) {
    return (dtype == INT64 ? (double)(*(word *)at >> 32) : (double)(*(bits *)at >> 32)) * 4294967296.0;
}

INLINE double low_half(word at) { return (double)(*(bits *)at & 0xffffffffULL); }

INLINE double read_head(word dtype, word at) {
    switch (dtype) {
        case FLOAT64: return *(double *)at;
        case FLOAT32: return widened_float32(at);
        case FLOAT16: return widened(*(unsigned short *)at, 5, 10);
        case BFLOAT16: return widened(*(unsigned short *)at, 8, 7);
        case E5M2: return widened(*(unsigned char *)at, 5, 2);
        case E4M3: return widened_e4m3(*(unsigned char *)at);
        case INT8: return *(signed char *)at;
        case BOOL:
        case UINT8: return *(unsigned char *)at;
        case INT16: return *(short *)at;
        case UINT16: return *(unsigned short *)at;
        case INT32: return *(int *)at;
        case UINT32: return *(unsigned *)at;
        default: return high_half(dtype, at) + low_half(at);
    }
}

// What float64 cannot hold of a 64-bit integer.
INLINE double read_rest(word dtype, word at) {
    return dtype < INT64 || dtype == BOOL ? 0.0 : low_half(at) - (read_head(dtype, at) - high_half(dtype, at));
}

INLINE void write_value(word dtype, word at, double head, double tail) {
    if (dtype == FLOAT64) {
        *(double *)at = head;
    } else if (dtype == FLOAT32) {
        *(unsigned *)at = narrowed_float32(head);
    } else if (dtype <= BFLOAT16) {
        *(unsigned short *)at = (unsigned short)(dtype == FLOAT16 ? narrowed(head, 5, 10) : narrowed(head, 8, 7));
    } else if (dtype <= E4M3) {
        *(unsigned char *)at = (unsigned char)(dtype == E5M2 ? narrowed(head, 5, 2) : narrowed_e4m3(head));
    } else if (dtype < INT64) {
        if (dtype <= UINT8) *(unsigned char *)at = (unsigned char)(word)head;
        else if (dtype <= UINT16) *(unsigned short *)at = (unsigned short)(word)head;
        else *(unsigned *)at = (unsigned)(word)head;
    } else {
        // In quarters, because the head of the largest integers rounds up out of range.
        word quarter = (word)(head / 4);
        *(bits *)at = 4 * (bits)quarter + (bits)(word)(head - 4.0 * (double)quarter) + (bits)(word)tail;
    }
}

// summary[0] gets the union of the flags, and summary[1] one more than the bits of the largest error:
// errors are not negative, so their bits order as they do. Once it holds as much, a thread adds nothing.
INLINE void summarise(word summary, bits seen, bits largest) {
    if (seen & ~((volatile bits *)summary)[0]) atomicOr((bits *)summary, seen);
    if (largest > ((volatile bits *)summary)[1]) atomicMax((bits *)summary + 1, largest);
}

INLINE bits read_bits(word size, word at) {
    return size == 8 ? *(bits *)at : size == 4 ? *(unsigned *)at : size == 2 ? *(unsigned short *)at : *(unsigned char *)at;
}

INLINE void write_bits(word size, word at, bits x) {
    if (size == 8) *(bits *)at = x;
    else if (size == 4) *(unsigned *)at = (unsigned)x;
    else if (size == 2) *(unsigned short *)at = (unsigned short)x;
    else *(unsigned char *)at = (unsigned char)x;
}
