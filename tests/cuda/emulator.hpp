// What CUDA source needs in order to run on the CPU. emulator.cpp runs it.
// It includes no header, since parsing one would take longer than building most kernels.
extern "C" {
double fma(double, double, double), fabs(double), sqrt(double), log(double), exp(double);
double log1p(double), erfc(double);
}

enum Fault { FINE, STRAY_INDEX, UNEVEN_BARRIERS, SHARED_OVERRUN };
struct Dim { unsigned x; };
extern Dim threadIdx, blockIdx, blockDim, gridDim;
extern long long own_work;  // the array entries that this thread has touched

[[noreturn]] void stop(Fault);
void note_direct_load(const void* address);
void __syncthreads();
// Kernels that use these have blocks of one warp.
#define __syncwarp __syncthreads
long long __shfl_xor_sync(unsigned, long long value, int distance);
bool __any_sync(unsigned, bool condition);
void start_copy(bool wanted, double* target, long long address, int bytes);
void finish_copies();

#define EMULATED
#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define CHECK_INDEX(inside) if (++own_work, !(inside)) stop(STRAY_INDEX)
#define UNSET(T) unset<T>()
#define __longlong_as_double(bits) __builtin_bit_cast(double, (long long)(bits))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))
#define __int_as_float(bits) __builtin_bit_cast(float, int(bits))

template <class T> T unset() { return __builtin_bit_cast(T, -1LL); }  // NaN, or -1
template <class T> T __ldg(const T* address) { return note_direct_load(address), *address; }
template <int BYTES> void copy_later(bool wanted, double* target, long long address) {
  start_copy(wanted, target, address, BYTES);
}
inline double widen(float x) { return x; }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double((long long)high << 32 | (unsigned)low); }
