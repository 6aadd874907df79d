/* A matrix times a vector in float64, straight from narrower values, for fingerprints.py. */
#include "vectors.h"

/* So many independent sums hide the time that each addition takes. */
enum { TOGETHER = 4, BYTES_AHEAD = 2048 };

/* A gap counts as 0. It is found by its bits, since GCC 12 crashes on comparing vectors wider than the processor's. */
static inline doubles without_gaps(doubles values) {
    masks is_finite = (((masks)values & INT64_MAX) - 0x7ff0000000000000) >> 63;
    return (doubles)((masks)values & is_finite);
}

#define FROM_FLOATS(at) without_gaps((doubles)LANES(at))

/* Adds values @ factors to sums, if the values of each row lie side by side, and the rows `step` values apart. */
#define BY_ROWS(name, type, load)                                                                                    \
    void name(double *sums, const type *values, int64_t rows, int64_t columns, int64_t step, const double *factors) { \
        for (int64_t row = 0; row < rows; row++, values += step) {                                                   \
            doubles parts[TOGETHER] = {0};                                                                           \
            int64_t j = 0;                                                                                           \
            for (; j + TOGETHER * DOUBLES <= columns; j += TOGETHER * DOUBLES) {                                     \
                __builtin_prefetch((const char *)(values + j) + BYTES_AHEAD);                                        \
                for (int k = 0; k < TOGETHER; k++)                                                                   \
                    parts[k] += load(values + j + k * DOUBLES) * ((const doubles *)(factors + j))[k];                \
            }                                                                                                        \
            doubles whole = (parts[0] + parts[1]) + (parts[2] + parts[3]);                                           \
            double sum = 0;                                                                                          \
            for (; j < columns; j++) sum += values[j] * factors[j];                                                  \
            for (int lane = 0; lane < DOUBLES; lane++) sum += whole[lane];                                           \
            sums[row] += sum;                                                                                        \
        }                                                                                                            \
    }

/* The same, if the values of each column lie side by side. */
#define BY_COLUMNS(name, type, load)                                                                                 \
    void name(double *sums, const type *values, int64_t rows, int64_t columns, int64_t step, const double *factors) { \
        for (int64_t j = 0; j < columns; j++, values += step) {                                                      \
            double factor = factors[j];                                                                              \
            int64_t row = 0;                                                                                         \
            for (; row + DOUBLES <= rows; row += DOUBLES) *(doubles *)(sums + row) += load(values + row) * factor;   \
            for (; row < rows; row++) sums[row] += values[row] * factor;                                             \
        }                                                                                                            \
    }

#define BOTH(dtype, type, load) BY_ROWS(sum_rows_##dtype, type, load) BY_COLUMNS(sum_columns_##dtype, type, load)

BOTH(float64, double, FROM_FLOATS)
BOTH(float32, float, FROM_FLOATS)
BOTH(int8, int8_t, FROM_INTEGERS)
BOTH(uint8, uint8_t, FROM_INTEGERS)

/* Writes Σ factor · sum and Σ sum² for the lines from `first`. The factors are those of `_factors`. */
void weigh_lines(double *out, const double *sums, int64_t count, int64_t first, int64_t mixer) {
    double total = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t mixed = (uint64_t)(first + i + 1) * (uint64_t)mixer;
        total += sums[i] * ((int64_t)((mixed ^ mixed >> 32) * (uint64_t)mixer) * 0x1p-63);
        squares += sums[i] * sums[i];
    }
    out[0] = total, out[1] = squares;
}
