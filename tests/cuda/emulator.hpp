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
#undef isnan

const unsigned SHARED_ENTRIES = 6144, MOST_THREADS = 1024, STACK = 1 << 16;
double shared_memory[SHARED_ENTRIES + 1];
static ucontext_t scheduler, fibres[MOST_THREADS];
static bool finished[MOST_THREADS];
static void** arguments;
static void call_kernel();  // written out after the kernel

inline void __syncthreads() { swapcontext(&fibres[threadIdx.x], &scheduler); }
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
