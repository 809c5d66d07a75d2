// Runs CUDA source on the CPU. A block's threads are fibres that take turns between barriers.
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct Dim { unsigned x; };
static Dim threadIdx, blockIdx, blockDim, gridDim;
static jmp_buf on_fault;
enum { FINE, STRAY_INDEX, UNEVEN_BARRIERS, SHARED_OVERRUN };

#define EMULATED
#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define CHECK_INDEX(inside) if (!(inside)) _longjmp(on_fault, STRAY_INDEX)
#define UNSET(T) unset<T>()

template <class T> T unset() { T x; memset(&x, 0xFF, sizeof x); return x; }  // NaN, or -1
template <class T> T __ldg(const T* address) { return *address; }
inline double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
inline long long __double_as_longlong(double x) { long long bits; memcpy(&bits, &x, 8); return bits; }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double((long long)high << 32 | (unsigned)low); }
inline float __int_as_float(int bits) { float x; memcpy(&x, &bits, 4); return x; }
#undef isnan

const unsigned SHARED_ENTRIES = 6144, MOST_THREADS = 1024, STACK = 1 << 16;
double shared_memory[SHARED_ENTRIES + 1];
static ucontext_t scheduler, fibres[MOST_THREADS];
static bool finished[MOST_THREADS];
static void** arguments;
static void call_kernel();  // written out after the kernel

inline void __syncthreads() { swapcontext(&fibres[threadIdx.x], &scheduler); }
// Kernels that use these have blocks of one warp.
inline void __syncwarp() { __syncthreads(); }
static long long offered[32];
inline long long __shfl_xor_sync(unsigned, long long value, int distance) {
  offered[threadIdx.x] = value;
  __syncwarp();
  value = offered[threadIdx.x ^ distance];
  __syncwarp();
  return value;
}
inline bool __any_sync(unsigned, bool condition) {
  offered[threadIdx.x] = condition;
  __syncwarp();
  for (long long other : offered) condition |= other;
  __syncwarp();
  return condition;
}

// A copy spoils its target at once and happens only when it is waited for, so a missing wait shows.
const int MOST_COPIES = 1024;
static struct { void* target; const void* source; int bytes; } copies[32][MOST_COPIES];
static int n_copies[32];
template <int BYTES> void copy_later(bool wanted, double* target, long long address) {
  if (!wanted) return;
  CHECK_INDEX(n_copies[threadIdx.x] < MOST_COPIES && address % BYTES == 0);
  memset(target, 0xFF, BYTES);
  copies[threadIdx.x][n_copies[threadIdx.x]++] = {target, (const void*)address, BYTES};
}
inline void finish_copies() {
  for (int& left = n_copies[threadIdx.x]; left > 0;) {
    auto& copy = copies[threadIdx.x][--left];
    memcpy(copy.target, copy.source, copy.bytes);
  }
}

static void run_fibre() { call_kernel(); finished[threadIdx.x] = true; }

static void run_team(bool backwards) {
  static char* stacks = (char*)malloc(size_t(MOST_THREADS) * STACK);
  for (unsigned at = 0; at < blockDim.x; ++at) {
    getcontext(&fibres[at]);
    fibres[at].uc_stack = {stacks + size_t(at) * STACK, 0, STACK};
    fibres[at].uc_link = &scheduler;
    makecontext(&fibres[at], run_fibre, 0);
    finished[at] = false;
  }
  for (unsigned n_finished = 0; n_finished == 0;) {
    for (unsigned at = 0; at < blockDim.x; ++at) {
      threadIdx.x = backwards ? blockDim.x - 1 - at : at;
      swapcontext(&scheduler, &fibres[threadIdx.x]);
      n_finished += finished[threadIdx.x];
    }
    if (n_finished % blockDim.x) _longjmp(on_fault, UNEVEN_BARRIERS);
  }
}

extern "C" int run_grid(unsigned blocks, unsigned threads, unsigned shared_bytes, bool has_barriers,
                        bool backwards, void** given) {
  if (int fault = _setjmp(on_fault)) return fault;
  gridDim.x = blocks, blockDim.x = threads, arguments = given;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    if (has_barriers) {
      memset(shared_memory, 0xFF, sizeof shared_memory);
      run_team(backwards);
      for (unsigned at = shared_bytes / 8; at <= SHARED_ENTRIES; ++at)
        if (__double_as_longlong(shared_memory[at]) != -1) return SHARED_OVERRUN;
      continue;
    }
    for (unsigned at = 0; at < threads; ++at) {
      threadIdx.x = backwards ? threads - 1 - at : at;
      call_kernel();
    }
  }
  return FINE;
}
