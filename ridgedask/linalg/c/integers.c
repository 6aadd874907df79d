/* Exact products of small whole numbers, such as genotypes. linalg/integers.py keeps every sum within its bits.
 *
 * The values less their least are packed into 32-bit words, which hold one position of four lines as bytes, or if
 * the range is wide, of two lines as 16-bit halves. A step multiplies a vector of words by one word, and adds.
 */
#include "vectors.h"

typedef int32_t words __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

/* A tile of TALL x WIDE sums stays in registers, and a block of rows in the second-level cache. */
enum { WORDS = VECTOR_BYTES / 4, VECTORS = VECTOR_BYTES / 16, TALL = VECTORS * WORDS, WIDE = 6, BLOCK = 128 };
enum { GROUP = 3 * TALL }; /* whole tiles either way */

#define INLINE static inline __attribute__((always_inline))

/* To each word of `sums`, these add the products of the bytes, or of the halves, of that word in a and in b. */
#ifdef __AVX512F__
#define ADD_BYTES(sums, a, b) sums = (words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)a, (__m512i)b)
#define ADD_HALVES(sums, a, b) sums = (words)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b)
#define BYTE_TOTALS(sums) (words)sums
#elif VECTOR_BYTES == 32
/* AVX2 leaves two 16-bit sums in each word, which are joined only at the end. Given the additions in C, GCC does all
 * the multiplications first, and runs out of registers. */
#define ADD(how, sums, terms) __asm__ volatile(how " %1, %0, %0" : "+x"(sums) : "x"(terms))
#define ADD_BYTES(sums, a, b) ADD("vpaddw", sums, _mm256_maddubs_epi16((__m256i)a, (__m256i)b))
#define ADD_HALVES(sums, a, b) ADD("vpaddd", sums, _mm256_madd_epi16((__m256i)a, (__m256i)b))
#define BYTE_TOTALS(sums) (sums & 0xffff) + (sums >> 16)
#else
#define ADD_BYTES(sums, a, b) for (int bit = 0; bit < 32; bit += 8) sums += (a >> bit & 0xff) * (b >> bit & 0xff)
#define ADD_HALVES(sums, a, b) sums += (a & 0xffff) * (b & 0xffff) + (a >> 16) * (b >> 16)
#define BYTE_TOTALS(sums) (words)sums
#endif

/* Copies slab (lines, side) less `least`, `per_word` lines to a word, into the order in which tiles read their rows
 * (`tall`) and their columns (`wide`). A product of two positions then lacks the sum of their two `amends`.
 * Each output has room for the side rounded up to GROUP. Strides count values. */
void pack_integers(const int16_t *slab, int64_t lines, int64_t side, int64_t line_stride, int64_t stride, int64_t least,
                   int64_t per_word, int32_t *tall, int32_t *wide, double *amends) {
    int64_t steps = (lines + per_word - 1) / per_word;
    for (int64_t first = 0; first < side; first += GROUP) {
        int64_t count = side - first < GROUP ? side - first : GROUP;
        int32_t sums[GROUP] = {0};
        for (int64_t step = 0; step < steps; step++) {
            int32_t row[GROUP] = {0};
            for (int64_t k = 0; k < per_word && step * per_word + k < lines; k++) {
                const int16_t *line = slab + (step * per_word + k) * line_stride + first * stride;
                int bit = k * (per_word == 4 ? 8 : 16);
                __builtin_prefetch(line + 16 * line_stride), __builtin_prefetch(line + 16 * line_stride + 32);
                for (int64_t i = 0; i < count; i++) {
                    int32_t value = line[i * stride] - (int32_t)least;
                    row[i] |= value << bit, sums[i] += value;
                }
            }
            for (int i = 0; i < GROUP; i += TALL) memcpy(tall + (first + i) * steps + step * TALL, row + i, 4 * TALL);
            for (int i = 0; i < GROUP; i += WIDE) memcpy(wide + (first + i) * steps + step * WIDE, row + i, 4 * WIDE);
        }
        for (int64_t i = 0; i < count; i++) amends[first + i] = least * (sums[i] + 0.5 * lines * least);
    }
}

INLINE void multiply_tile(const int32_t *tall, const int32_t *wide, int64_t steps, int are_bytes, int32_t *tile) {
    words sums[WIDE][VECTORS] = {0};
    for (int64_t step = 0; step < steps; step++, tall += TALL, wide += WIDE)
#pragma GCC unroll 6
        for (int j = 0; j < WIDE; j++)
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; v++) {
                words a = ((const words *)tall)[v], b = (words){0} + wide[j];
                if (are_bytes) ADD_BYTES(sums[j][v], a, b);
                else ADD_HALVES(sums[j][v], a, b);
            }
#pragma GCC unroll 6
    for (int j = 0; j < WIDE; j++)
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; v++) {
            if (are_bytes) sums[j][v] = BYTE_TOTALS(sums[j][v]);
            ((words *)tile)[j * VECTORS + v] = sums[j][v];
        }
}

/* The lower triangle of the column-major total += sign * the packed slab's product, in every `shares`-th block. */
void multiply_integers(const int32_t *tall, const int32_t *wide, const double *amends, int64_t steps, int64_t per_word,
                       double sign, double *total, int64_t side, int64_t share, int64_t shares) {
    for (int64_t top = share * BLOCK; top < side; top += shares * BLOCK) {
        int64_t bottom = top + BLOCK < side ? top + BLOCK : side;
        for (int64_t left = 0; left < bottom; left += WIDE)
            for (int64_t row = left > top ? left / TALL * TALL : top; row < bottom; row += TALL) {
                int32_t tile[WIDE * TALL];
                for (int j = 0; j < WIDE; j++)
                    for (int i = 0; i <= TALL; i += 8) __builtin_prefetch(total + (left + j) * side + row + i, 1, 2);
                if (per_word == 4) multiply_tile(tall + row * steps, wide + left * steps, steps, 1, tile);
                else multiply_tile(tall + row * steps, wide + left * steps, steps, 0, tile);
                int64_t stop = row + TALL < side ? row + TALL : side;
                for (int64_t j = left; j < left + WIDE && j < side; j++)
                    for (int64_t i = row > j ? row : j; i < stop; i++)
                        total[j * side + i] += sign * (tile[(j - left) * TALL + i - row] + amends[i] + amends[j]);
            }
    }
}

/* The sums for a span of rows stay in registers, and that span of the whole slab in the second-level cache. */
enum { SPAN = 8 * DOUBLES };

/* The lower triangle of the column-major total += W Fᵀ, or if `is_mirrored`, F Wᵀ, for every `shares`-th span of W's
 * rows. W is `whole` (side, width), whose strides count values, and `span` has room for SPAN of its rows. F has the
 * `fractions` of each row from its `starts`, in their `columns`. */
void add_fractions(const int16_t *whole, int64_t side, int64_t width, int64_t row_stride, int64_t stride,
                   const int64_t *starts, const int64_t *columns, const double *fractions, double *total,
                   int64_t is_mirrored, int32_t *span, int64_t share, int64_t shares) {
    for (int64_t top = share * SPAN; top < side; top += shares * SPAN) {
        int64_t count = side - top < SPAN ? side - top : SPAN;
        for (int64_t j = 0; j < width; j++) {
            __builtin_prefetch(whole + (top + SPAN - 1) * row_stride + (j + 16) * stride);
            for (int64_t k = 0; k < count; k++) span[j * SPAN + k] = whole[(top + k) * row_stride + j * stride];
        }
        for (int64_t i = is_mirrored ? top : 0; i < (is_mirrored ? side : top + count); i++) {
            if (starts[i] == starts[i + 1]) continue;
            if (!is_mirrored)
                for (int k = 0; k <= SPAN; k += 8) __builtin_prefetch(total + (i + 8) * side + top + k, 1);
            doubles parts[SPAN / DOUBLES] = {0};
            for (int64_t at = starts[i]; at < starts[i + 1]; at++)
#pragma GCC unroll 8
                for (int v = 0; v < SPAN / DOUBLES; v++)
                    parts[v] += fractions[at] * FROM_INTEGERS(span + columns[at] * SPAN + v * DOUBLES);
            double sums[SPAN];
#pragma GCC unroll 8
            for (int v = 0; v < SPAN / DOUBLES; v++) ((doubles *)sums)[v] = parts[v];
            if (is_mirrored)
                for (int64_t k = 0; k < count && top + k <= i; k++) total[(top + k) * side + i] += sums[k];
            else
                for (int64_t k = i > top ? i - top : 0; k < count; k++) total[i * side + top + k] += sums[k];
        }
    }
}

/* Separate sums, enough to hide the time that an addition takes. */
enum { LANES = 4 * DOUBLES };

INLINE double term(int32_t value, int64_t power) { return power == 2 ? value * value : value; }

/* out (rows) += matrix (rows, columns), with its values to the `power` 1 or 2, times vector (columns). */
void integers_times_vector(const int16_t *matrix, int64_t rows, int64_t columns, int64_t power, const double *vector,
                           double *out) {
    for (int64_t i = 0; i < rows; i++, matrix += columns) {
        double sums[LANES] = {0};
        int64_t j = 0;
        for (; j + LANES <= columns; j += LANES)
#pragma GCC unroll 1
            for (int k = 0; k < LANES; k++) sums[k] += term(matrix[j + k], power) * vector[j + k];
        for (int k = 0; j + k < columns; k++) sums[k] += term(matrix[j + k], power) * vector[j + k];
        for (int k = 0; k < LANES; k++) out[i] += sums[k];
    }
}

/* out (columns) += vector (rows) times the same matrix. Sums of 64 rows at a time keep the rounding small. */
void vector_times_integers(const int16_t *matrix, int64_t rows, int64_t columns, int64_t power, const double *vector,
                           double *out) {
    for (int64_t top = 0; top < rows; top += 64)
        for (int64_t left = 0; left < columns; left += 1024) {
            int64_t count = columns - left < 1024 ? columns - left : 1024;
            double sums[1024];
            memset(sums, 0, 8 * count);
            for (int64_t i = top; i < top + 64 && i < rows; i++)
                for (int64_t j = 0; j < count; j++) sums[j] += term(matrix[i * columns + left + j], power) * vector[i];
            for (int64_t j = 0; j < count; j++) out[left + j] += sums[j];
        }
}
