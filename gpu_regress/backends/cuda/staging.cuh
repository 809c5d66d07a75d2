// How rows reach the threads of a kernel that reads in step; kernels/staging.py has the idea.
// A block of threads is one warp. STAGE_ROWS, STAGE_COLUMNS and STAGE_WEIGHTS are defined before.

#ifndef EMULATED
// Starts a copy to shared memory. The hint fetches the rest of the cache line for the next rows.
template <int BYTES> INLINE void copy_later(bool wanted, double* target, Int address) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0;\n"
      "  @p cp.async.ca.shared.global.L2::128B [%1], [%2], %3; }" ::"r"(int(wanted)),
      "r"(unsigned(__cvta_generic_to_shared(target))), "l"(address), "n"(BYTES));
#else
  if (wanted && BYTES == 8) *target = __ldg((const double*)address);
  if (wanted && BYTES == 4) *(int*)target = __ldg((const int*)address);
#endif
}
INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
#endif

namespace stage {
constexpr unsigned WHOLE_WARP = ~0u;
constexpr int WARP = 32, ROWS = STAGE_ROWS, COLUMNS = STAGE_COLUMNS + STAGE_WEIGHTS;
// Odd distances between a tile's rows and between tiles spread accesses over the banks.
constexpr int ROW_PITCH = COLUMNS | 1, TILE_PITCH = ROWS * ROW_PITCH | 1;
constexpr int TURNS = (ROWS * COLUMNS + WARP - 1) / WARP;  // copies of a thread, for each tile
constexpr Int ONES = -1, NO_LEVEL = -1, FLOAT64 = 0, FLOAT32 = 1, INT64 = 2, INT32 = 3;

struct Source { Int address, stride, storage; };
struct Column { Source values, codes; Int level; };  // a row of a table of columns
struct Tile { Int first_row, n_rows; };
struct Slot { Int address, stride; short row, place, bytes; };  // one value of every tile

struct Stage {
  Tile tiles[WARP];
  Slot slots[TURNS * WARP];
  Column columns[COLUMNS];
  Int longest, is_plain;  // plain columns are float64 or ones, with no level
  double values[WARP * TILE_PITCH];
};
static_assert(sizeof(Stage) == 8 * STAGE_ENTRIES, "layout.py must agree");

INLINE Stage& shared() { return *(Stage*)shared_memory; }
INLINE double* own_values() { return shared().values + threadIdx.x * TILE_PITCH; }

// An integer that grows with a number's size. It is 0 only for zero, and highest for NaN.
INLINE int size_of(double x) { return __double2hiint(x) & 0x7FFFFFFF | (__double2loint(x) != 0); }

INLINE int copied_bytes(Int storage) {
  return storage == FLOAT64 || storage == INT64 ? 8 : storage == FLOAT32 || storage == INT32 ? 4 : 0;
}

// Whether column j lies just after the one before it in each row, as in a matrix.
INLINE bool follows(int j) {
  const Source &left = shared().columns[j - 1].values, &right = shared().columns[j].values;
  return right.stride == left.stride && right.address == left.address + copied_bytes(left.storage);
}

// Slots go through a matrix row by row, and through any other column from top to bottom.
INLINE Slot plan_slot(int at) {
  if (at >= ROWS * COLUMNS) return {0, 0, 0, 0, 0};
  int first = at / ROWS, stop = first + 1;
  while (first > 0 && follows(first)) --first;
  while (stop < COLUMNS && follows(stop)) ++stop;
  const int within = at - first * ROWS, row = within / (stop - first);
  const int j = first + within - row * (stop - first);
  const Source& source = shared().columns[j].values;
  return {source.address + row * source.stride, source.stride, short(row),
          short(row * ROW_PITCH + j), short(copied_bytes(source.storage))};
}

template <bool IS_PLAIN> INLINE void request(Int done) {
  Slot slots[TURNS];
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    slots[turn] = shared().slots[turn * WARP + threadIdx.x];
    slots[turn].address += done * slots[turn].stride;
  }
#pragma unroll(IS_PLAIN ? 4 : 1)
  for (int at = 0; at < WARP; ++at) {
    const Tile tile = shared().tiles[at];
    const int left = int(tile.n_rows - done);
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      const Slot& slot = slots[turn];
      double* target = shared().values + at * TILE_PITCH + slot.place;
      const Int address = slot.address + tile.first_row * slot.stride;
      copy_later<8>(slot.row < left && slot.bytes == 8, target, address);
      if (!IS_PLAIN) copy_later<4>(slot.row < left && slot.bytes == 4, target, address);
    }
  }
}

// Starts the copies of the rows from `done` on, once every thread has taken those before.
INLINE void request(Int done) {
  __syncwarp();
  shared().is_plain ? request<true>(done) : request<false>(done);
}

INLINE double as_number(const Source& source, const double* copied, Int row) {
  switch (source.storage) {
    case ONES: return 1.0;
    case FLOAT64: return *copied;
    case FLOAT32: return widen(__int_as_float(__double2loint(*copied)));
    case INT64: return __double_as_longlong(*copied);
    case INT32: return __double2loint(*copied);
    default: return primitive::load(source.address + row * source.stride, source.storage);
  }
}

// Turns the thread's own rows into float64, and applies the levels as `keep_level` does.
INLINE void convert(Int done) {
  const Tile tile = shared().tiles[threadIdx.x];
#pragma unroll 1
  for (int j = 0; j < COLUMNS; ++j) {
    const Column& column = shared().columns[j];
    if (column.values.storage <= FLOAT64 && column.level == NO_LEVEL) continue;
#pragma unroll 1
    for (int i = 0; i < ROWS && done + i < tile.n_rows; ++i) {
      const Int row = tile.first_row + done + i;
      double* place = own_values() + i * ROW_PITCH + j;
      double value = as_number(column.values, place, row);
      if (column.level != NO_LEVEL) {
        const Source& codes = column.codes;
        const double code = primitive::load(codes.address + row * codes.stride, codes.storage);
        value = code != code ? code : code == column.level || value != value ? value : 0.0;
      }
      *place = value;
    }
  }
}
}  // namespace stage

namespace primitive {
INLINE bool any_in_warp(bool condition) { return __any_sync(stage::WHOLE_WARP, condition); }

INLINE double larger_exponent(double largest, double value) {
  return __hiloint2double(python_max(__double2hiint(largest), stage::size_of(value)), 0);
}

INLINE double negate_exponent(double power) {
  return __hiloint2double(0x7FE00000 - __double2hiint(power), 0);
}

template <int WIDTH, int HEIGHT, class Weights>
INLINE void zero_where_missing(Registers<double, WIDTH, HEIGHT>& block, Weights& weight, Int which) {
#pragma unroll
  for (int i = 0; i < HEIGHT; ++i) {
    int largest = 0;
#pragma unroll
    for (int j = 0; j < STAGE_COLUMNS; ++j) largest = python_max(largest, stage::size_of(block(j, i)));
    weight(which, i) = largest > 0x7FF00000 ? 0.0 : weight(which, i);
  }
}

template <class Table> INLINE Int open_stage(Table& table, Table& side, Int first_row, Int n_rows) {
  using namespace stage;
  const int own = threadIdx.x;
  __syncwarp();
  shared().tiles[own] = {first_row, n_rows};
  bool is_plain = true;
  if (own < COLUMNS) {
    const Column column =
        *(const Column*)(own < STAGE_COLUMNS ? &table(own, 0) : &side(own - STAGE_COLUMNS, 0));
    is_plain = column.values.storage <= FLOAT64 && column.level == NO_LEVEL;
    shared().columns[own] = column;
  }
  is_plain = !any_in_warp(!is_plain);
  Int longest = n_rows;
  for (int distance = 1; distance < WARP; distance *= 2)
    longest = python_max(longest, __shfl_xor_sync(WHOLE_WARP, longest, distance));
  if (own == 0) shared().longest = longest, shared().is_plain = is_plain;
  __syncwarp();
#pragma unroll 1
  for (int at = own; at < TURNS * WARP; at += WARP) shared().slots[at] = plan_slot(at);
#pragma unroll 1
  for (int j = 0; j < COLUMNS; ++j)
    if (shared().columns[j].values.storage == ONES)
      for (int i = 0; i < ROWS; ++i) own_values()[i * ROW_PITCH + j] = 1.0;
  return longest;
}

template <int WIDTH, int HEIGHT, class Weights>
INLINE void take_staged(Int done, Registers<double, WIDTH, HEIGHT>& block, Weights& weight) {
  using namespace stage;
  static_assert(ROWS % HEIGHT == 0, "blocks must not straddle stages");
  const int skipped = ROWS == HEIGHT ? 0 : unsigned(done) % ROWS;
  if (skipped == 0) {
    if (done == 0) request(0);
    finish_copies();
    __syncwarp();
    if (!shared().is_plain) convert(done);
  }
  const double* values = own_values() + skipped * ROW_PITCH;
#pragma unroll
  for (int i = 0; i < HEIGHT; ++i) {
#pragma unroll
    for (int j = 0; j < STAGE_COLUMNS; ++j) block(j, i) = values[i * ROW_PITCH + j];
#pragma unroll
    for (int j = 0; j < STAGE_WEIGHTS; ++j) weight(j, i) = values[i * ROW_PITCH + STAGE_COLUMNS + j];
  }
  if (skipped + HEIGHT == ROWS && done + HEIGHT < shared().longest) request(done + HEIGHT);
}

template <class Matrix, class Index>
INLINE void stage_result(Matrix& matrix, Index& index, Int which, Int at, double value) {
  if (at < stage::TILE_PITCH) stage::own_values()[at] = value;
  else matrix(index(which, 0), at) = value;
}

template <class Matrix, class Index> INLINE void write_staged(Matrix& matrix, Index& index, Int which) {
  using namespace stage;
  shared().tiles[threadIdx.x].first_row = index(which, 0);
  __syncwarp();
  const int kept = python_min<Int>(matrix.columns, TILE_PITCH);
#pragma unroll 1
  for (int at = threadIdx.x; at < kept; at += WARP)
#pragma unroll 8
    for (int owner = 0; owner < WARP; ++owner)
      matrix(shared().tiles[owner].first_row, at) = shared().values[owner * TILE_PITCH + at];
  __syncwarp();
}
}  // namespace primitive
