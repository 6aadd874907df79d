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
typedef int32_t widened __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef int64_t masks __attribute__((vector_size(VECTOR_BYTES)));

/* Fills a vector of DOUBLES lanes from narrower values. The compiler makes one widening instruction of it. */
#if VECTOR_BYTES == 32
#define LANES(at) {(at)[0], (at)[1], (at)[2], (at)[3]}
#else
#define LANES(at) {(at)[0], (at)[1], (at)[2], (at)[3], (at)[4], (at)[5], (at)[6], (at)[7]}
#endif
#define FROM_INTEGERS(at) __builtin_convertvector((widened)LANES(at), doubles)
