/* A CSR slab, or its transpose, times a few dense vectors that lie side by side, `width` values to a row.
 *
 * The indices must be within the dense matrix: nothing here checks them. Every instruction set takes four values at a
 * time, so that all give the same bits.
 */
#include "vectors.h"

typedef double four __attribute__((vector_size(32), aligned(1), may_alias));

/* A strip of up to MOST groups of four stays in registers. Rows are fetched AHEAD non-zeros before they are needed. */
enum { MOST = 8, AHEAD = 32 };

#define INLINE static inline __attribute__((always_inline))

/* `by_line` has a row for each line of the slab, and `by_index` one for each index. */
typedef struct {
    int64_t lines, width;
    const int32_t *pointers, *indices;
    const double *values;
    double *by_line, *by_index;
} Operands;

/* For one to three vectors. */
INLINE void narrow(Operands o, const int width, const int is_transposed) {
    for (int64_t line = 0; line < o.lines; line++) {
        double own[3];
        for (int k = 0; k < width; k++) own[k] = is_transposed ? o.by_line[line * width + k] : 0.0;
        for (int64_t at = o.pointers[line], stop = o.pointers[line + 1]; at < stop; at++) {
            double value = o.values[at], *row = o.by_index + (int64_t)o.indices[at] * width;
            for (int k = 0; k < width; k++)
                if (is_transposed) row[k] += value * own[k];
                else own[k] += value * row[k];
        }
        for (int k = 0; k < width && !is_transposed; k++) o.by_line[line * width + k] = own[k];
    }
}

/* For `size` vectors from `first`, in `groups` of four. The last group may overlap the one before it. All are loaded
 * before any is stored, so both then write the same values. */
INLINE void strip(Operands o, int64_t first, int64_t size, const int groups, const int is_transposed) {
#define GROUP(row, k) (*(four *)((row) + ((k) + 1 < groups ? 4 * (k) : size - 4)))
    int64_t last = o.pointers[o.lines] - 1;
    for (int64_t line = 0; line < o.lines; line++) {
        double *mine = o.by_line + line * o.width + first;
        four own[MOST], theirs[MOST];
        for (int k = 0; k < groups; k++) own[k] = is_transposed ? GROUP(mine, k) : (four){0};
        for (int64_t at = o.pointers[line], stop = o.pointers[line + 1]; at < stop; at++) {
            const double *next = o.by_index + o.indices[at + AHEAD < last ? at + AHEAD : last] * o.width + first;
            for (int k = 0; k < groups; k += 2) __builtin_prefetch(next + 4 * k);
            __builtin_prefetch(next + size - 1);
            double value = o.values[at], *row = o.by_index + o.indices[at] * o.width + first;
            for (int k = 0; k < groups; k++)
                if (is_transposed) theirs[k] = GROUP(row, k) + value * own[k];
                else own[k] += value * GROUP(row, k);
            for (int k = 0; k < groups && is_transposed; k++) GROUP(row, k) = theirs[k];
        }
        for (int k = 0; k < groups && !is_transposed; k++) GROUP(mine, k) = own[k];
    }
}

/* Each size gets its own copy of the loops, which the compiler unrolls. */
INLINE void multiply(Operands o, const int is_transposed) {
#define NARROW(width) case width: narrow(o, width, is_transposed); return;
#define STRIP(groups) case groups: strip(o, first, size, groups, is_transposed); break;
    switch (o.width) { NARROW(1) NARROW(2) NARROW(3) }
    for (int64_t strips = (o.width + 4 * MOST - 1) / (4 * MOST), each = 0; each < strips; each++) {
        int64_t first = o.width * each / strips, size = o.width * (each + 1) / strips - first;
        switch ((size + 3) / 4) { STRIP(1) STRIP(2) STRIP(3) STRIP(4) STRIP(5) STRIP(6) STRIP(7) STRIP(8) }
    }
}

/* by_line = slab by_index. */
int sparse_times(int64_t lines, int64_t width, const int32_t *pointers, const int32_t *indices, const double *values,
                 double *by_line, double *by_index) {
    multiply((Operands){lines, width, pointers, indices, values, by_line, by_index}, 0);
    return 0;
}

/* by_index += slabᵀ by_line. */
int sparse_add_transposed(int64_t lines, int64_t width, const int32_t *pointers, const int32_t *indices,
                          const double *values, double *by_line, double *by_index) {
    multiply((Operands){lines, width, pointers, indices, values, by_line, by_index}, 1);
    return 0;
}

/* For one vector, both in one reading of the slab: by_line += slab by_index, then total += slabᵀ (weights by_line).
 * `weights` may be null. Loads are what limits it, so indices and values are loaded in twos. */
int sparse_round_trip(int64_t lines, int64_t width, const int32_t *pointers, const int32_t *indices,
                      const double *values, double *by_line, const double *by_index, const double *weights,
                      double *total) {
    (void)width;
    typedef double two __attribute__((vector_size(16), aligned(1), may_alias));
    typedef uint64_t two_indices __attribute__((aligned(1), may_alias));
    for (int64_t line = 0; line < lines; line++) {
        int64_t at, stop = pointers[line + 1];
        two sums[2] = {0};
        for (at = pointers[line]; at + 4 <= stop; at += 4) {
            __builtin_prefetch(values + at + 256);
            __builtin_prefetch(indices + at + 256);
            for (int k = 0; k < 2; k++) {
                uint64_t both = ((const two_indices *)(indices + at))[k];
                sums[k] += ((const two *)(values + at))[k] * (two){by_index[(uint32_t)both], by_index[both >> 32]};
            }
        }
        double sum = (sums[0] + sums[1])[0] + (sums[0] + sums[1])[1];
        for (; at < stop; at++) sum += values[at] * by_index[indices[at]];
        double factor = (by_line[line] += sum) * (weights ? weights[line] : 1.0);
        for (at = pointers[line]; at + 4 <= stop; at += 4)
            for (int k = 0; k < 2; k++) {
                uint64_t both = ((const two_indices *)(indices + at))[k];
                two terms = ((const two *)(values + at))[k] * factor;
                total[(uint32_t)both] += terms[0];
                total[both >> 32] += terms[1];
            }
        for (; at < stop; at++) total[indices[at]] += values[at] * factor;
    }
    return 0;
}
