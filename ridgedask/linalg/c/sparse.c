/* XᵀX for a CSR slab, one column of the total at a time, so that the scattered additions stay in the cache.
 *
 * A non-zero's partners are itself and those to its right in its row. Their products with it all belong to its own
 * column of the lower triangle. The indices must be sorted, distinct and below `side`: nothing here checks them.
 */
#include "vectors.h"

/* Where a non-zero's partners lie in the slab's indices and values. */
typedef struct {
    int32_t first, stop;
} Partners;

/* Doubles in a cache line, and how many non-zeros ahead their partners are fetched. */
enum { LINE = 8, AHEAD = 6 };

/* List the non-zeros by column, and within it by row. Column j's are partners[starts[j]] up to partners[starts[j + 1]],
 * and they have pairs[j] partners in all. `starts` (side + 2) and `pairs` (side) must come as zeros. */
int sparse_by_column(int64_t rows, int64_t side, const int32_t *restrict pointers, const int32_t *restrict indices,
                     int32_t *restrict starts, int64_t *restrict pairs, Partners *restrict partners) {
    for (int32_t at = 0; at < pointers[rows]; at++) starts[indices[at] + 2]++;
    for (int64_t j = 0; j < side; j++) starts[j + 2] += starts[j + 1];
    for (int64_t row = 0; row < rows; row++)
        for (int32_t at = pointers[row], stop = pointers[row + 1]; at < stop; at++) {
            Partners *place = partners + starts[indices[at] + 1]++;
            *place = (Partners){at, stop};
            __builtin_prefetch(place + LINE, 1, 2);
            pairs[indices[at]] += stop - at;
        }
    return 0;
}

/* Add sign times the products of columns `low` up to `high` to the column-major total (side, side).
 * `sums` (side) must come as zeros. A column's bits do not depend on which others the call has. */
int sparse_add(int64_t low, int64_t high, int64_t side, double sign, const int32_t *restrict indices,
               const double *restrict values, const int32_t *starts, const int64_t *pairs, const Partners *partners,
               double *sums, double *total) {
    for (int64_t j = low; j < high; j++) {
        double *column = total + j * side;
        /* Where entries get several terms, those are summed apart first, or rounding would grow with the whole run. */
        int is_apart = pairs[j] >= side - j;
        double *target = is_apart ? sums : column, diagonal = 0.0;
        /* If it will be written all over, the next column comes from memory meanwhile, a share with each non-zero. */
        int is_next_full = j + 1 < high && 2 * LINE * pairs[j + 1] >= side - j;
        int64_t fetched = side + j, share = is_next_full ? (side - j) / LINE / (starts[j + 1] - starts[j] + 1) + 1 : 0;
        for (int64_t k = starts[j]; k < starts[j + 1]; k++) {
            if (k + AHEAD < starts[high]) {
                Partners next = partners[k + AHEAD];
                __builtin_prefetch(indices + next.first);
                __builtin_prefetch(indices + next.stop - 1);
                __builtin_prefetch(values + next.first);
                __builtin_prefetch(values + next.first + (next.stop - next.first) / 2);
                __builtin_prefetch(values + next.stop - 1);
            }
            for (int64_t line = 0; line < share; line++, fetched += LINE) __builtin_prefetch(column + fetched, 1, 2);
            int64_t first = partners[k].first, stop = partners[k].stop;
            double factor = sign * values[first];
            diagonal += factor * values[first];
            for (int64_t at = first + 1; at < stop; at++) target[indices[at]] += factor * values[at];
        }
        if (pairs[j]) column[j] += diagonal;
        if (is_apart)
            for (int64_t i = j + 1; i < side; i++) {
                column[i] += sums[i];
                sums[i] = 0.0;
            }
    }
    return 0;
}
