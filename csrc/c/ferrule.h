/* Ferrule's runtime, for a model that `ferrule bundle` has written. This header is C99 and C++.
 *
 * Errors. A function that fails returns NULL or a status other than 0, and `ferrule_error` says
 * why. Nothing else changes, so a model or a session can be used again.
 *
 * Ownership. Inputs stay the caller's: they are never written to, and are not used after the call.
 * Each output is the caller's, to read and to write, until it is passed to `ferrule_release`.
 * Models, sessions and outputs may be let go in any order, and on any thread.
 *
 * Threads. Any number of threads may run one model, or sessions of it, at once. Calls on one
 * session take turns. Nothing may be freed while another thread is using it. All models share one
 * pool of workers, which sleep when they are idle and last as long as the process. */
#ifndef FERRULE_H
#define FERRULE_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(FERRULE_EXPORTS)
#define FERRULE_API __declspec(dllexport)
#elif defined(_WIN32)
#define FERRULE_API __declspec(dllimport)
#else
#define FERRULE_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Element types, numbered as in ONNX. Its floats of 8 bits and its narrower types keep their
 * numbers too. One narrower than a byte takes a whole byte, and sits in its low bits. */
enum {
  FERRULE_FLOAT32 = 1,
  FERRULE_UINT8 = 2,
  FERRULE_INT8 = 3,
  FERRULE_UINT16 = 4,
  FERRULE_INT16 = 5,
  FERRULE_INT32 = 6,
  FERRULE_INT64 = 7,
  FERRULE_BOOL = 9, /* a byte that is 0 or 1 */
  FERRULE_FLOAT16 = 10,
  FERRULE_FLOAT64 = 11,
  FERRULE_UINT32 = 12,
  FERRULE_UINT64 = 13,
  FERRULE_COMPLEX64 = 14,
  FERRULE_COMPLEX128 = 15,
  FERRULE_BFLOAT16 = 16
};

typedef struct ferrule_model ferrule_model;
typedef struct ferrule_session ferrule_session;

typedef struct {
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  void* data;  /* row-major without gaps, and aligned for its type; may be NULL if it is empty */
  void* owner; /* NULL in an input, unless that is an output of an earlier call */
} ferrule_tensor;

/* An input or an output of a model. It lasts as long as the model. */
typedef struct {
  const char* name; /* UTF-8 */
  int32_t type;
  int32_t rank;                  /* -1 if it varies, and then there is no shape */
  const int64_t* shape;          /* -1 for each size that is free */
  const char* const* size_names; /* such as "batch"; NULL for each size that is fixed */
} ferrule_port;

/* The last failure on this thread, in UTF-8, or "" if there has been none. It lasts until the
 * thread's next failure. */
FERRULE_API const char* ferrule_error(void);

/* The bytes of one element, or 0 if there is no such type. */
FERRULE_API size_t ferrule_type_size(int32_t type);

/* Models. */

/* Reads a model.program, and prepares its kernels for this CPU. The file is not used afterwards.
 * On Windows, the path is UTF-8. `threads` is the most that one run may use, or 0 for all the cores
 * that the process has. */
FERRULE_API ferrule_model* ferrule_load(const char* path, int threads);

/* NULL is ignored. */
FERRULE_API void ferrule_free(ferrule_model* model);

/* State is not among these. A port is NULL if its index is out of range. */
FERRULE_API int ferrule_input_count(const ferrule_model* model);
FERRULE_API int ferrule_output_count(const ferrule_model* model);
FERRULE_API const ferrule_port* ferrule_input(const ferrule_model* model, int index);
FERRULE_API const ferrule_port* ferrule_output(const ferrule_model* model, int index);

/* 1 if the model keeps state between calls, and so runs only through a session; or else 0. */
FERRULE_API int ferrule_has_state(const ferrule_model* model);

/* Takes a tensor for each input, and fills in one for each output, in the model's order. Types must
 * be exactly the ports', and free sizes of one name must be equal. The two arrays must not overlap.
 * `outputs` is zeroed first, without being released, so releasing it after a failure is harmless.
 */
FERRULE_API int ferrule_run(ferrule_model* model, const ferrule_tensor* inputs,
                            ferrule_tensor* outputs);

/* Frees an output's shape and data, and zeroes it. It ignores NULL and a tensor with no owner. */
FERRULE_API void ferrule_release(ferrule_tensor* output);

/* Sessions. Each is a series of calls that carries the model's state from one to the next. It
 * shares the model's weights, and holds nothing but its state. Any model can have sessions. */

FERRULE_API ferrule_session* ferrule_session_new(ferrule_model* model);

/* NULL is ignored. */
FERRULE_API void ferrule_session_free(ferrule_session* session);

/* Takes one step, with arguments as for `ferrule_run`. If it fails, the state is as it was. */
FERRULE_API int ferrule_session_run(ferrule_session* session, const ferrule_tensor* inputs,
                                    ferrule_tensor* outputs);

/* A new session that starts where this one is, and goes on from there on its own. */
FERRULE_API ferrule_session* ferrule_session_fork(ferrule_session* session);

/* Goes back to the start. */
FERRULE_API void ferrule_session_reset(ferrule_session* session);

#ifdef __cplusplus
}
#endif

#endif
