/* Runs any bundled model on made-up inputs, and prints the start of each output.
 *
 *   example [model.program] [NAME=SIZE ...]
 *
 * A free size is 1 unless it is named, as in batch=4. A model with state takes two steps.
 * To build it, see CMakeLists.txt, or on Linux:
 *
 *   cc example.c -L. -lferrule -Wl,-rpath,'$ORIGIN' -o example */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ferrule.h"

enum { SHOWN_ELEMENTS = 4 };

static void fail(const char* reason) {
  fprintf(stderr, "%s\n", reason);
  exit(EXIT_FAILURE);
}

static void* zeroed(size_t count, size_t size) {
  void* memory = calloc(count > 0 ? count : 1, size);
  if (memory == NULL) fail("there is not enough memory");
  return memory;
}

static size_t count_of(const ferrule_tensor* tensor) {
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= (size_t)tensor->shape[axis];
  return count;
}

/* `sizes` are NAME=SIZE, and end with NULL. */
static int64_t size_named(const char* name, char** sizes) {
  const size_t length = strlen(name);
  for (; *sizes != NULL; ++sizes) {
    if (strncmp(*sizes, name, length) == 0 && (*sizes)[length] == '=')
      return strtoll(*sizes + length + 1, NULL, 10);
  }
  return 1;
}

/* Your program would point `shape` and `data` at its own memory. */
static ferrule_tensor made_up(const ferrule_port* port, char** sizes) {
  const int32_t rank = port->rank < 0 ? 0 : port->rank;
  int64_t* shape = zeroed((size_t)rank, sizeof *shape);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t fixed = port->shape[axis];
    shape[axis] = fixed >= 0 ? fixed : size_named(port->size_names[axis], sizes);
  }
  ferrule_tensor input = {port->type, rank, shape, NULL, NULL};
  const size_t count = count_of(&input);
  input.data = zeroed(count, ferrule_type_size(port->type));
  for (size_t i = 0; i < count; ++i) {
    if (port->type == FERRULE_FLOAT32) ((float*)input.data)[i] = (float)(i % 7) / 4 - 0.75f;
    if (port->type == FERRULE_INT64) ((int64_t*)input.data)[i] = 1;
  }
  return input;
}

static void show(const char* name, const ferrule_tensor* output) {
  printf("%s [", name);
  for (int axis = 0; axis < output->rank; ++axis)
    printf("%s%" PRId64, axis > 0 ? ", " : "", output->shape[axis]);
  printf("]");
  for (size_t i = 0; i < count_of(output) && i < SHOWN_ELEMENTS; ++i) {
    if (output->type == FERRULE_FLOAT32) printf(" %.9g", ((const float*)output->data)[i]);
    if (output->type == FERRULE_INT64) printf(" %" PRId64, ((const int64_t*)output->data)[i]);
  }
  printf("\n");
}

/* Any number of threads may do this at once, with one model. */
static void try_model(ferrule_model* model, char** sizes) {
  const int input_count = ferrule_input_count(model), output_count = ferrule_output_count(model);
  ferrule_tensor* inputs = zeroed((size_t)input_count, sizeof *inputs);
  ferrule_tensor* outputs = zeroed((size_t)output_count, sizeof *outputs);
  for (int i = 0; i < input_count; ++i) inputs[i] = made_up(ferrule_input(model, i), sizes);

  ferrule_session* session = NULL;
  if (ferrule_has_state(model) && (session = ferrule_session_new(model)) == NULL)
    fail(ferrule_error());

  for (int step = 0; step < (session ? 2 : 1); ++step) {
    const int status = session ? ferrule_session_run(session, inputs, outputs)
                               : ferrule_run(model, inputs, outputs);
    if (status != 0) fail(ferrule_error());
    for (int i = 0; i < output_count; ++i) {
      show(ferrule_output(model, i)->name, &outputs[i]);
      ferrule_release(&outputs[i]);
    }
  }

  ferrule_session_free(session);
  for (int i = 0; i < input_count; ++i) {
    free((void*)inputs[i].shape);
    free(inputs[i].data);
  }
  free(inputs);
  free(outputs);
}

int main(int argc, char** argv) {
  ferrule_model* model = ferrule_load(argc > 1 ? argv[1] : "model.program", 0);
  if (model == NULL) fail(ferrule_error());
  try_model(model, argv + (argc > 1 ? 2 : argc));
  ferrule_free(model);
  return EXIT_SUCCESS;
}
