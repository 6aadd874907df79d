/* The symmetric product, in float64, of lines that nearly always take one of three values, such as scaled genotypes.
 *
 * Four such lines have only 81 combinations at a position. A table holds what each combination adds to eight columns
 * of the total, so one addition does the work of four multiplications. Any other value, such as a filled gap, counts
 * as its line's commonest, and the difference is added apart.
 */
#include "vectors.h"

/* The tables of a group of lines are about the size of the first-level cache. */
enum { STRIP = 8, VECTORS = STRIP / DOUBLES, ENTRIES = 81, TABLES = 8, GROUP = 4 * TABLES, SAMPLE = 128, KINDS = 8 };

typedef struct {
    doubles part[VECTORS];
} strip;

typedef struct {
    int32_t position, line; /* the line within its group */
    double difference;
} exception;

/* The three commonest values in an even sample of a line. A poor choice costs only time. */
static void find_levels(const double *line, int64_t side, int64_t stride, double *levels) {
    double values[KINDS] = {0};
    int counts[KINDS] = {0};
    for (int64_t i = 0; i < side; i += side / SAMPLE + 1) {
        int k = 0;
        while (k < KINDS && counts[k] && values[k] != line[i * stride]) k++;
        if (k < KINDS) values[k] = line[i * stride], counts[k]++;
    }
    for (int level = 0; level < 3; level++) {
        int best = 0;
        for (int k = 1; k < KINDS; k++) best = counts[k] > counts[best] ? k : best;
        levels[level] = counts[best] > 0 ? values[best] : __builtin_nan(""), counts[best] = 0;
    }
}

/* Describes slab (groups * GROUP, side), whose strides count values, by its `levels` (lines, 3), each position's
 * `entries` (groups, side, TABLES), and the `exceptions` of each group, which end at its `ends`.
 * Returns 0 as soon as the groups so far have more than `allowance` exceptions each. */
int code_levels(const double *slab, int64_t groups, int64_t side, int64_t line_stride, int64_t stride,
                int64_t allowance, double *levels, uint16_t *entries, exception *exceptions, int64_t *ends) {
    int64_t count = 0;
    for (int64_t group = 0; group < groups; group++, slab += GROUP * line_stride, levels += 3 * GROUP) {
        int64_t most = (group + 4 < groups ? group + 4 : groups) * allowance;
        for (int k = 0; k < GROUP; k++) find_levels(slab + k * line_stride, side, stride, levels + 3 * k);
        for (int64_t i = 0; i < side; i++)
            for (int table = 0; table < TABLES; table++) {
                int entry = 0;
                for (int k = 4 * table; k < 4 * table + 4; k++) {
                    double value = slab[k * line_stride + i * stride];
                    int level = (value == levels[3 * k + 1]) + 2 * (value == levels[3 * k + 2]);
                    entry = 3 * entry + level;
                    if (value == levels[3 * k + level]) continue;
                    if (count == most) return 0;
                    exceptions[count++] = (exception){i, k, value - levels[3 * k]};
                }
                *entries++ = (table * ENTRIES + entry) * sizeof(strip);
            }
        ends[group] = count;
    }
    return 1;
}

/* The entries for a level that a line lacks are NaN, and are never read. */
static inline void fill_table(const strip *lines, const double *levels, strip *table) {
    for (int v = 0; v < VECTORS; v++) {
        doubles pairs[2][9];
        for (int h = 0; h < 2; h++)
            for (int k = 0; k < 9; k++)
                pairs[h][k] = levels[6 * h + k / 3] * lines[2 * h].part[v] +
                              levels[6 * h + 3 + k % 3] * lines[2 * h + 1].part[v];
        for (int a = 0; a < 9; a++)
            for (int b = 0; b < 9; b++) table[9 * a + b].part[v] = pairs[0][a] + pairs[1][b];
    }
}

/* Entries are read four at a time and summed in pairs, since the wait for loads and additions sets the pace. */
static inline void add_entries(const char *tables, const uint16_t *entries, strip *restrict sums, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        strip sum;
        for (int t = 0; t < TABLES; t += 4, entries += 4) {
            uint64_t four;
            memcpy(&four, entries, 8);
            const doubles *a = (doubles *)(tables + (uint16_t)four), *b = (doubles *)(tables + ((uint32_t)four >> 16));
            const doubles *c = (doubles *)(tables + (uint16_t)(four >> 32)), *d = (doubles *)(tables + (four >> 48));
            for (int v = 0; v < VECTORS; v++) {
                doubles terms = (a[v] + b[v]) + (c[v] + d[v]);
                if (t) terms += sum.part[v];
                sum.part[v] = terms;
            }
        }
        for (int v = 0; v < VECTORS; v++) sums[i].part[v] += sum.part[v];
    }
}

/* The lower triangle of the column-major total += sign * the coded slab's product, in every `shares`-th strip of
 * columns. `scratch` has room for side + 1 strips. */
void multiply_levels(const double *slab, int64_t groups, int64_t side, int64_t line_stride, int64_t stride,
                     const double *levels, const uint16_t *entries, const exception *exceptions, const int64_t *ends,
                     double sign, double *total, char *scratch, int64_t share, int64_t shares) {
    strip *restrict sums = (strip *)(scratch + -(uintptr_t)scratch % sizeof(strip));
    _Alignas(sizeof(strip)) strip tables[TABLES * ENTRIES], lines[GROUP] = {0};
    for (int64_t left = share * STRIP; left < side; left += shares * STRIP) {
        int64_t width = side - left < STRIP ? side - left : STRIP;
        memset(sums + left, 0, (side - left) * sizeof(strip));
        for (int64_t group = 0; group < groups; group++) {
            for (int k = 0; k < GROUP; k++) {
                const double *line = slab + (group * GROUP + k) * line_stride + left * stride;
                for (int j = 0; j < width; j++) ((double *)&lines[k])[j] = line[j * stride];
                __builtin_prefetch(line + GROUP * line_stride, 0, 2);
                __builtin_prefetch(line + GROUP * line_stride + (STRIP - 1) * stride, 0, 2);
            }
            for (int t = 0; t < TABLES; t++)
                fill_table(lines + 4 * t, levels + 3 * (group * GROUP + 4 * t), tables + t * ENTRIES);
            add_entries((char *)tables, entries + (group * side + left) * TABLES, sums + left, side - left);
            const exception *first = exceptions + (group ? ends[group - 1] : 0);
            for (const exception *e = exceptions + ends[group]; e > first && e[-1].position >= left; e--)
                for (int v = 0; v < VECTORS; v++)
                    sums[e[-1].position].part[v] += e[-1].difference * lines[e[-1].line].part[v];
        }
        for (int64_t i = left; i < side; i++)
            for (int64_t j = 0; j < width && left + j <= i; j++)
                total[(left + j) * side + i] += sign * ((double *)&sums[i])[j];
    }
}
