/* The C interface of fastparse. It needs no linking: add fastparse.get_include() to the include
 * path, and call fastparse_import() once while holding the GIL. The functions that it returns do
 * not need the GIL, run on the calling thread, and are thread-safe. */
#ifndef FASTPARSE_H
#define FASTPARSE_H

#include <Python.h>
#include <stddef.h>
#include <stdint.h>

/* Later versions only add members at the end of fastparse_api. */
#define FASTPARSE_API_VERSION 1
#define FASTPARSE_CAPSULE "fastparse._core.C_API"

/* Option flags. 0 means float scores [dependent, head], non-projective trees and a single root. */
enum {
  FASTPARSE_FLOAT64 = 1,
  FASTPARSE_PROJECTIVE = 2,
  FASTPARSE_MANY_ROOTS = 4,
  FASTPARSE_HEAD_FIRST = 8 /* Scores are [head, dependent]. Marginals stay [dependent, head]. */
};

/* Status codes. */
enum {
  FASTPARSE_OK = 0,
  FASTPARSE_BAD_SCORES = 1,   /* NaN, +inf or no possible tree. Heads are -1, and sums NaN. */
  FASTPARSE_BAD_ARGUMENT = 2, /* Null scores or heads, an unknown option, or not 0 to 4096 words. */
  FASTPARSE_NO_MEMORY = 3
};

/* `scores` has word_count + 1 rows and columns, with ROOT first. `stride` is the distance between
 * rows, in elements. */
typedef struct {
  int version;
  /* `heads` has word_count + 1 entries. The first is set to -1. */
  int (*decode)(const void* scores, int word_count, ptrdiff_t stride, int options, int64_t* heads);
  /* Both outputs have the type of the scores, and either may be null. `marginals` has
   * (word_count + 1)^2 entries. */
  int (*sum)(const void* scores, int word_count, ptrdiff_t stride, int options, void* log_partition,
             void* marginals);
} fastparse_api;

/* On failure, returns null and sets a Python exception. */
static inline const fastparse_api* fastparse_import(void) {
  const fastparse_api* api = (const fastparse_api*)PyCapsule_Import(FASTPARSE_CAPSULE, 0);
  if (!api || api->version >= FASTPARSE_API_VERSION) return api;
  PyErr_Format(PyExc_ImportError, "this code requires fastparse C API version %d, got version %d",
               FASTPARSE_API_VERSION, api->version);
  return NULL;
}

#endif
