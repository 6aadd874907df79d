/* Columns of float32 with NaN in their gaps, for linalg/missing.py. They lie `step` values apart. */
#include "vectors.h"

/* All ones in each lane that is NaN. */
static inline masks gaps_in(doubles values) { return (0x7ff0000000000000 - ((masks)values & INT64_MAX)) >> 63; }

/* For each column, the weighted sum of its values less its `shift`, and their weight. Gaps count for neither. */
void sum_observed(const float *x, int64_t rows, int64_t columns, int64_t step, const double *weights,
                  const double *shift, double *sums, double *totals) {
    for (int64_t j = 0; j < columns; j++, x += step) {
        doubles sum = {0}, total = {0};
        int64_t i = 0;
        for (; i + DOUBLES <= rows; i += DOUBLES) {
            doubles values = (doubles)LANES(x + i) - shift[j], shares = *(const doubles *)(weights + i);
            masks kept = ~gaps_in(values);
            sum += (doubles)((masks)(shares * values) & kept), total += (doubles)((masks)shares & kept);
        }
        for (; i < rows; i++)
            if (x[i] == x[i]) sums[j] += weights[i] * (x[i] - shift[j]), totals[j] += weights[i];
        for (int lane = 0; lane < DOUBLES; lane++) sums[j] += sum[lane], totals[j] += total[lane];
    }
}

/* Writes the columns to the column-major `out`, each with its mean in its gaps. */
void fill_gaps(const float *x, int64_t rows, int64_t columns, int64_t step, const double *means, double *out) {
    for (int64_t j = 0; j < columns; j++, x += step, out += rows) {
        masks mean = (masks)((doubles){0} + means[j]);
        int64_t i = 0;
        for (; i + DOUBLES <= rows; i += DOUBLES) {
            doubles values = LANES(x + i);
            masks gaps = gaps_in(values);
            *(doubles *)(out + i) = (doubles)(((masks)values & ~gaps) | (mean & gaps));
        }
        for (; i < rows; i++) out[i] = x[i] == x[i] ? x[i] : means[j];
    }
}
