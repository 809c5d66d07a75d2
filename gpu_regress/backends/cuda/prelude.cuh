// What translated kernels are written in terms of: array views and the language's primitives.

#define INLINE __device__ __forceinline__
#ifndef EMULATED  // an emulator has its own, which catch stray indices and unset scratch
#define CHECK_INDEX(inside)
#define UNSET(T) T(0)
// CuPy compiles with -ftz=true, under which a cast would turn the smallest float32s into 0.
INLINE double widen(float x) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x));
  return wide;
}
#endif

typedef long long Int;
extern __shared__ double shared_memory[];

template <int N> struct Tuple { double at[N]; };

// Rows lie `pitch` entries apart. Entries lie `step` apart, so that threads can interleave theirs.
template <class T> struct View {
  T* data;
  Int rows, columns, pitch, step;
  INLINE T& operator()(Int i) const {
    CHECK_INDEX(0 <= i && i < rows);
    return data[i];
  }
  INLINE T& operator()(Int i, Int j) const {
    CHECK_INDEX(0 <= i && i < rows && 0 <= j && j < columns);
    return data[(i * pitch + j) * step];
  }
};

// Scratch in shared memory, whose 32-bit indices cost fewer instructions.
template <class T> struct Shared {
  T* data;
  Int rows, columns, pitch;
  INLINE T& operator()(Int i, Int j) const {
    CHECK_INDEX(0 <= i && i < rows && 0 <= j && j < columns);
    return data[int(i) * int(pitch) + int(j)];
  }
};

// Only the entries on and above the diagonal, row by row, then any row past the last column.
template <class T> struct Upper {
  T* data;
  Int rows, columns;
  int step;
  INLINE T& operator()(Int i, Int j) const {
    CHECK_INDEX(0 <= i && i < rows && (i <= j || (i == columns && 0 <= j)) && j < columns);
    const int before = int(i) * int(columns) - (int(i) * int(i + 1) >> 1);
    return data[(before + int(j) + (rows > columns && i == columns ? int(columns) : 0)) * step];
  }
};

// Stays in registers as long as every index is known once the loops are unrolled.
template <class T, int ROWS, int COLUMNS> struct Registers {
  static constexpr int WIDTH = COLUMNS ? COLUMNS : 1;  // effects alone leave a design no terms
  T data[ROWS ? ROWS : 1][WIDTH];
  INLINE Registers() {
#pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; ++at) data[at / WIDTH][at % WIDTH] = UNSET(T);
  }
  INLINE T& operator()(Int i, Int j) {
    CHECK_INDEX(0 <= i && i < ROWS && 0 <= j && j < COLUMNS);
    return data[i][j];
  }
};

// A team member's row of a matrix.
template <class T, int COLUMNS> struct OwnRow {
  Registers<T, 1, COLUMNS> row;
  INLINE T& operator()(Int member, Int j) {
    CHECK_INDEX(member == threadIdx.x);
    return row(0, j);
  }
};

// As in Python: the first operand stays unless the second beats it, and division rounds down.
template <class T> INLINE T python_min(T a, T b) { return b < a ? b : a; }
template <class T> INLINE T python_max(T a, T b) { return b > a ? b : a; }
INLINE Int python_abs(Int a) { return a < 0 ? -a : a; }
INLINE double python_abs(double a) { return fabs(a); }
INLINE Int floor_divide(Int a, Int b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
INLINE Int modulo(Int a, Int b) { return a - b * floor_divide(a, b); }

namespace primitive {
INLINE double fma(double a, double b, double c) { return ::fma(a, b, c); }
INLINE double sqrt(double x) { return ::sqrt(x); }
INLINE double log(double x) { return ::log(x); }
INLINE double exp(double x) { return ::exp(x); }
INLINE double log1p(double x) { return ::log1p(x); }
INLINE double erfc(double x) { return ::erfc(x); }
INLINE double power_of_two_below(double x) {
  return __longlong_as_double(__double_as_longlong(x) & (0x7FFLL << 52));
}
INLINE bool isnan(double x) { return x != x; }
INLINE double where(bool mask, double chosen, double otherwise) { return mask ? chosen : otherwise; }
INLINE bool any_lane(bool mask) { return mask; }
INLINE double in_lane(double x, Int) { return x; }
INLINE double with_lane(double, Int, double value) { return value; }
INLINE void prefetch(Int) {}

// The cases follow STORAGE_TYPES.
INLINE double load(Int address, Int storage) {
  switch (storage) {
    case 1: return widen(__ldg((const float*)address));
    case 2: return __ldg((const Int*)address);
    case 3: return __ldg((const int*)address);
    case 4: return __ldg((const short*)address);
    case 5: return __ldg((const unsigned char*)address);
    default: return __ldg((const double*)address);
  }
}
template <class Values> INLINE double load_run(Values& values, Int first) { return values(first); }
template <class Addresses> INLINE double load_lanes(Addresses& addresses, Int row, Int offset) {
  return __ldg((const double*)(addresses(row, 0) + offset));
}
template <class Addresses> INLINE Tuple<2> load_lane_pairs(Addresses& addresses, Int row, Int offset) {
  return {{load_lanes(addresses, row, offset), load_lanes(addresses, row, offset + 8)}};
}
}  // namespace primitive
