/* ZᵀZ for Z = √weights ([X | 1 | y] - shift), straight from the stored values.
 *
 * BLAS needs Z written out, and then copies it twice more into the order that it multiplies in. Here a few rows at
 * a time are converted, shifted and weighted on their way into that order, and the one copy serves as both factors.
 * The copy is cut into strips. A strip is one vector wide, and holds its rows one after the other.
 */
#include "vectors.h"

/* A tile of the total is TILE strips by one, and its sums fill three quarters of the registers. */
enum { TILE = 3 };
/* TILE strips of MOST_ROWS fit the nearest cache. */
enum { MOST_ROWS = 8192 / VECTOR_BYTES, PACKED_TOGETHER = 8, CACHE_LINE = 64 };

#define INLINE static inline __attribute__((always_inline))

/* float32 or float64 values. The steps are in bytes. */
typedef struct {
    const char *start;
    int64_t itemsize, columns, row_step, column_step;
} Matrix;

typedef struct {
    doubles *start;
    int64_t step, rows; /* vectors from one strip to the next, and how many of those are filled */
} Strips;

INLINE double value_at(const char *at, int64_t itemsize) {
    return itemsize == sizeof(float) ? *(const float *)at : *(const double *)at;
}

INLINE doubles vector_at(const char *at, int64_t itemsize) {
    return itemsize == sizeof(float) ? (doubles)LANES((const float *)at) : *(const doubles *)at;
}

/* The columns of `from` that fill whole strips, if they lie side by side. Returns how many that is. */
INLINE int64_t pack_vectors(Strips to, Matrix from, const double *shift, const double *roots, int64_t itemsize) {
    int64_t whole = from.column_step == itemsize ? from.columns / DOUBLES : 0;
    for (int64_t first = 0; first < to.rows; first += PACKED_TOGETHER) {
        int64_t stop = first + PACKED_TOGETHER < to.rows ? first + PACKED_TOGETHER : to.rows;
        for (int64_t strip = 0; strip < whole; strip++) {
            doubles offset = ((const doubles *)shift)[strip];
            for (int64_t row = first; row < stop; row++) {
                const char *at = from.start + row * from.row_step + strip * DOUBLES * itemsize;
                __builtin_prefetch(at + PACKED_TOGETHER * from.row_step);
                to.start[strip * to.step + row] = (vector_at(at, itemsize) - offset) * roots[row];
            }
        }
    }
    return whole * DOUBLES;
}

/* The columns of `from` after the first `done`, one by one. Its first is column `first` of Z. */
static void pack_columns(Strips to, Matrix from, int64_t done, int64_t first, const double *shift,
                         const double *roots) {
    for (int64_t column = first + done; column < first + from.columns; column++) {
        const char *at = from.start + (column - first) * from.column_step;
        double *out = (double *)(to.start + column / DOUBLES * to.step) + column % DOUBLES, offset = shift[column];
        for (int64_t row = 0; row < to.rows; row++)
            out[row * DOUBLES] = (value_at(at + row * from.row_step, from.itemsize) - offset) * roots[row];
    }
}

/* Adds the products of `count` strips from `down` with the strip `across`, to the lower triangle only. */
INLINE void add_tile(double *total, int64_t side, Strips z, int64_t down, int64_t across, int count) {
    const doubles *left = z.start + down * z.step;
    const double *right = (const double *)(z.start + across * z.step);
    doubles sums[DOUBLES][TILE] = {0};
    double *corner = total + (across * side + down) * DOUBLES;
    for (int j = 0; j < DOUBLES; j++)
        for (int i = 0; i < count; i++) __builtin_prefetch(corner + j * side + i * DOUBLES + i, 1);
    /* A loop that might not run at all would make the compiler keep the sums in memory. */
    int64_t row = 0;
    do {
#pragma GCC unroll 8
        for (int j = 0; j < DOUBLES; j++)
            for (int i = 0; i < count; i++) sums[j][i] += left[i * z.step + row] * right[row * DOUBLES + j];
    } while (++row < z.rows);
#pragma GCC unroll 8
    for (int j = 0; j < DOUBLES; j++)
#pragma GCC unroll 3
        for (int i = 0; i < count; i++) {
            int64_t first = (down + i) * DOUBLES, column = across * DOUBLES + j;
            double *out = corner + j * side + i * DOUBLES;
            doubles sum = sums[j][i];
            if (first >= column && first + DOUBLES <= side)
                *(doubles *)out += sum;
            else
                for (int lane = 0; lane < DOUBLES; lane++)
                    if (first + lane >= column && first + lane < side) out[lane] += sum[lane];
        }
}

/* TILE strips stay in the nearest cache, while those before them pass by. */
static __attribute__((noinline)) void multiply(double *total, int64_t side, Strips z) {
    for (int64_t stop = (side + DOUBLES - 1) / DOUBLES; stop > 0; stop -= TILE) {
        for (int64_t across = 0; across <= stop - TILE; across++) add_tile(total, side, z, stop - TILE, across, TILE);
        if (stop > 1) add_tile(total, side, z, stop - 2, stop - 2, 2);
        add_tile(total, side, z, stop - 1, stop - 1, 1);
    }
}

/* Adds to the lower triangle of the column-major `total`, whose side is that of Z, up to `depth` rows at a time.
 *
 * `roots` are those of the weights. `scratch` holds (depth + 2) x (side + 8) + 8 values.
 */
void add_shifted_gram(double *total, int64_t rows, const double *shift, const double *roots, double *scratch,
                      int64_t depth, const char *x_start, int64_t x_itemsize, int64_t features, int64_t x_row_step,
                      int64_t x_column_step, const char *y_start, int64_t y_itemsize, int64_t targets,
                      int64_t y_row_step, int64_t y_column_step) {
    static const double one = 1.0;
    int64_t side = features + 1 + targets;
    depth = depth < MOST_ROWS ? depth : MOST_ROWS;
    /* Strips that began a power of two apart would compete for the same places in the cache. */
    Strips z = {(doubles *)(scratch + -(uintptr_t)scratch % CACHE_LINE / sizeof(double)), depth + 2, 0};
    memset(z.start + (side - 1) / DOUBLES * z.step, 0, depth * sizeof(doubles));
    for (int64_t first = 0; first < rows; first += depth, roots += z.rows) {
        Matrix x = {x_start + first * x_row_step, x_itemsize, features, x_row_step, x_column_step};
        Matrix y = {y_start + first * y_row_step, y_itemsize, targets, y_row_step, y_column_step};
        z.rows = rows - first < depth ? rows - first : depth;
        int64_t done = x.itemsize == sizeof(float) ? pack_vectors(z, x, shift, roots, sizeof(float))
                                                   : pack_vectors(z, x, shift, roots, sizeof(double));
        pack_columns(z, x, done, 0, shift, roots);
        pack_columns(z, (Matrix){(const char *)&one, sizeof one, 1, 0, 0}, 0, features, shift, roots);
        pack_columns(z, y, 0, features + 1, shift, roots);
        multiply(total, side, z);
    }
}

/* Writes the rows of `start` to `out`, less `shift` and then less their weighted mean, which goes to `remainder`.
 *
 * The values of a row lie side by side in both. `remainder` starts at zero, and the steps are in bytes.
 */
void centre_rows(char *out, int64_t out_step, const char *start, int64_t step, int64_t itemsize, int64_t rows,
                 int64_t columns, const double *shift, const double *weights, double weight, double *remainder) {
    for (int64_t row = 0; row < rows; row++, start += step) {
        double *to = (double *)(out + row * out_step), share = weights[row];
        int64_t j = 0;
        for (; j + DOUBLES <= columns; j += DOUBLES) {
            /* The rows of a wide matrix lie too far apart for the processor to foresee. */
            __builtin_prefetch(start + j * itemsize + PACKED_TOGETHER * step);
            doubles values = vector_at(start + j * itemsize, itemsize) - *(const doubles *)(shift + j);
            *(doubles *)(to + j) = values;
            *(doubles *)(remainder + j) += share * values;
        }
        for (; j < columns; j++) {
            to[j] = value_at(start + j * itemsize, itemsize) - shift[j];
            remainder[j] += share * to[j];
        }
    }
    for (int64_t j = 0; j < columns; j++) remainder[j] /= weight;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t j = 0; j < columns; j++) ((double *)(out + row * out_step))[j] -= remainder[j];
}

/* The same, if the values of a column lie side by side in both. Each column is finished while it is in the cache. */
void centre_columns(char *out, int64_t out_step, const char *start, int64_t step, int64_t itemsize, int64_t rows,
                    int64_t columns, const double *shift, const double *weights, double weight, double *remainder) {
    for (int64_t j = 0; j < columns; j++, start += step) {
        double *to = (double *)(out + j * out_step), sum = 0, first = shift[j];
        doubles sums = {0};
        int64_t row = 0;
        for (; row + DOUBLES <= rows; row += DOUBLES) {
            doubles values = vector_at(start + row * itemsize, itemsize) - first;
            *(doubles *)(to + row) = values;
            sums += *(const doubles *)(weights + row) * values;
        }
        for (; row < rows; row++) sum += weights[row] * (to[row] = value_at(start + row * itemsize, itemsize) - first);
        for (int lane = 0; lane < DOUBLES; lane++) sum += sums[lane];
        remainder[j] = sum /= weight;
        for (row = 0; row < rows; row++) to[row] -= sum;
    }
}
