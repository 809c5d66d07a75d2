// Runs a kernel's grid on the CPU. A block's threads are fibres that take turns between barriers.
// It is built once, after emulator.hpp, and every kernel's library is linked to it.
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

const unsigned SHARED_ENTRIES = 6144, MOST_THREADS = 1024, STACK = 1 << 16, WARP_SIZE = 32;
Dim threadIdx, blockIdx, blockDim, gridDim;
double shared_memory[SHARED_ENTRIES + 1];
long long own_work;
static jmp_buf on_fault;

void stop(Fault fault) { _longjmp(on_fault, fault); }

// A thread's work is the array entries that it touches. Its first loads of data are kept, so that
// those of a warp can be compared turn by turn.
struct Counts { long long work, most_work, warp_loads, cache_lines; };
static Counts* counts;
static long long work[MOST_THREADS];
const unsigned KEPT_LOADS = 256;
static struct Loads { unsigned n; long long line[KEPT_LOADS]; } loads[2][MOST_THREADS];
enum { DIRECT, STAGED };

static void note_load(int way, long long address) {
  Loads& own = loads[way][threadIdx.x];
  if (counts && own.n < KEPT_LOADS) own.line[own.n++] = address / 128;
}

void note_direct_load(const void* address) { note_load(DIRECT, (long long)address); }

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

// A fibre serves its thread of every block. Only its start needs `setcontext`, which asks the system.
static jmp_buf scheduler, paused[MOST_THREADS];
static bool started[MOST_THREADS], finished[MOST_THREADS];
static void** arguments;
static void (*call_kernel)(void**);

void __syncthreads() {
  if (!_setjmp(paused[threadIdx.x])) _longjmp(scheduler, 1);
}

static void run_fibre() {
  for (;; __syncthreads()) call_kernel(arguments), finished[threadIdx.x] = true;
}

static void resume_fibre() {
  if (_setjmp(scheduler)) return;
  if (started[threadIdx.x]) _longjmp(paused[threadIdx.x], 1);
  static char* stacks = (char*)malloc(size_t(MOST_THREADS) * STACK);
  static ucontext_t fibre;
  getcontext(&fibre);
  fibre.uc_stack = {stacks + size_t(threadIdx.x) * STACK, 0, STACK};
  makecontext(&fibre, run_fibre, 0);
  started[threadIdx.x] = true;
  setcontext(&fibre);
}

static long long offered[32];
long long __shfl_xor_sync(unsigned, long long value, int distance) {
  offered[threadIdx.x] = value;
  __syncwarp();
  value = offered[threadIdx.x ^ distance];
  __syncwarp();
  return value;
}
bool __any_sync(unsigned, bool condition) {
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
void start_copy(bool wanted, double* target, long long address, int bytes) {
  note_load(STAGED, wanted ? address : 0);
  if (!wanted) return;
  CHECK_INDEX(n_copies[threadIdx.x] < MOST_COPIES && address % bytes == 0);
  memset(target, 0xFF, bytes);
  copies[threadIdx.x][n_copies[threadIdx.x]++] = {target, (const void*)address, bytes};
}
void finish_copies() {
  for (int& left = n_copies[threadIdx.x]; left > 0;) {
    auto& copy = copies[threadIdx.x][--left];
    memcpy(copy.target, copy.source, copy.bytes);
  }
}

// Each thread runs to its next barrier, or to its end. Returns how many have ended.
static unsigned take_turns(bool has_barriers, bool backwards) {
  unsigned n_finished = 0;
  for (unsigned at = 0; at < blockDim.x; ++at) {
    threadIdx.x = backwards ? blockDim.x - 1 - at : at;
    finished[threadIdx.x] = !has_barriers, own_work = 0;
    has_barriers ? resume_fibre() : call_kernel(arguments);
    work[threadIdx.x] += own_work, n_finished += finished[threadIdx.x];
  }
  if (n_finished % blockDim.x) stop(UNEVEN_BARRIERS);
  return n_finished;
}

extern "C" int run_grid(void (*kernel)(void**), unsigned blocks, unsigned threads,
                        unsigned shared_bytes, bool has_barriers, bool backwards, void** given,
                        Counts* wanted) {
  gridDim.x = blocks, blockDim.x = threads, call_kernel = kernel, arguments = given, counts = wanted;
  memset(n_copies, 0, sizeof n_copies);
  if (int fault = _setjmp(on_fault)) {
    memset(started, 0, sizeof started);
    count_block();
    return fault;
  }
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    if (has_barriers) memset(shared_memory, 0xFF, sizeof shared_memory);
    while (!take_turns(has_barriers, backwards)) continue;
    for (unsigned at = shared_bytes / 8; has_barriers && at <= SHARED_ENTRIES; ++at)
      if (__double_as_longlong(shared_memory[at]) != -1) stop(SHARED_OVERRUN);
    count_block();
  }
  return FINE;
}
