/* What the kernels share. Each is written once, for vectors of VECTOR_BYTES, and compiled for each instruction set.
 *
 * With VECTOR_BYTES=64 and only AVX2 the compiler splits each vector in two, so that any machine can test that shape.
 */
#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { DOUBLES = VECTOR_BYTES / sizeof(double) };

typedef double doubles __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));
