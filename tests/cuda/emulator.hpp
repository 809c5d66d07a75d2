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
const unsigned SHARED_ENTRIES = 6144, MOST_THREADS = 1024, STACK = 1 << 16, WARP_SIZE = 32;

// A thread's work is the array entries that it touches. Its first loads of data are kept, so that
// those of a warp can be compared turn by turn.
struct Counts { long long work, most_work, warp_loads, cache_lines; };
static Counts* counts;
static long long work[MOST_THREADS];
const unsigned KEPT_LOADS = 256;
static struct Loads { unsigned n; long long line[KEPT_LOADS]; } loads[2][MOST_THREADS];
enum { DIRECT, STAGED };

inline void note_load(int way, long long address) {
  Loads& own = loads[way][threadIdx.x];
  if (own.n < KEPT_LOADS) own.line[own.n++] = address / 128;
}

static void count_warp(Loads* warp) {
  for (unsigned turn = 0, busy = 1; busy; ++turn) {
    long long seen[WARP_SIZE];
    unsigned n_seen = busy = 0;
    for (Loads* own = warp; own < warp + WARP_SIZE; ++own) {
      if (turn >= own->n) continue;
      unsigned at = 0;
      for (busy = 1; at < n_seen && seen[at] != own->line[turn];) ++at;
      if (at == n_seen && own->line[turn]) seen[n_seen++] = own->line[turn];
    }
    counts->warp_loads += n_seen > 0, counts->cache_lines += n_seen;
  }
}

static void count_block() {
  for (unsigned at = 0; at < blockDim.x; ++at) {
    if (counts && at % WARP_SIZE == 0) count_warp(loads[DIRECT] + at), count_warp(loads[STAGED] + at);
    if (counts) counts->work += work[at];
    if (counts && work[at] > counts->most_work) counts->most_work = work[at];
    work[at] = loads[DIRECT][at].n = loads[STAGED][at].n = 0;
  }
}

#define EMULATED
#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define CHECK_INDEX(inside) if (++work[threadIdx.x], !(inside)) _longjmp(on_fault, STRAY_INDEX)
#define UNSET(T) unset<T>()

template <class T> T unset() { T x; memset(&x, 0xFF, sizeof x); return x; }  // NaN, or -1
template <class T> T __ldg(const T* address) { return note_load(DIRECT, (long long)address), *address; }
inline double widen(float x) { return x; }
inline double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
inline long long __double_as_longlong(double x) { long long bits; memcpy(&bits, &x, 8); return bits; }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double((long long)high << 32 | (unsigned)low); }
inline float __int_as_float(int bits) { float x; memcpy(&x, &bits, 4); return x; }
#undef isnan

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
  note_load(STAGED, wanted ? address : 0);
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
                        bool backwards, void** given, Counts* wanted) {
  if (int fault = _setjmp(on_fault)) return fault;
  gridDim.x = blocks, blockDim.x = threads, arguments = given, counts = wanted;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    if (has_barriers) {
      memset(shared_memory, 0xFF, sizeof shared_memory);
      run_team(backwards);
      for (unsigned at = shared_bytes / 8; at <= SHARED_ENTRIES; ++at)
        if (__double_as_longlong(shared_memory[at]) != -1) return SHARED_OVERRUN;
    }
    for (unsigned at = 0; at < threads && !has_barriers; ++at) {
      threadIdx.x = backwards ? threads - 1 - at : at;
      call_kernel();
    }
    count_block();
  }
  return FINE;
}
