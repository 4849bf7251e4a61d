/* The C side of from_c.py: `from_c PROGRAM INPUTS OUTPUTS`.
 *
 * INPUTS has, for each input, its rank and its shape as int64 and then its elements. OUTPUTS gets
 * the elements of the first calls. After those, it makes as many calls as each line of its standard
 * input says, and prints the seconds that they took. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "ferrule.h"

enum { MAX_PORTS = 64, MAX_RANK = 32, COMPARED_CALLS = 3 };

static ferrule_tensor inputs[MAX_PORTS], outputs[MAX_PORTS];
static int64_t shapes[MAX_PORTS][MAX_RANK];

static void require(int condition) {
  if (condition) return;
  fprintf(stderr, "from_c failed. %s\n", ferrule_error());
  exit(EXIT_FAILURE);
}

static size_t bytes_of(const ferrule_tensor* tensor) {
  size_t bytes = ferrule_type_size(tensor->type);
  for (int axis = 0; axis < tensor->rank; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static void read_input(FILE* file, int32_t type, int index) {
  int64_t rank;
  require(fread(&rank, sizeof rank, 1, file) == 1 && rank <= MAX_RANK);
  require(fread(shapes[index], sizeof rank, (size_t)rank, file) == (size_t)rank);
  inputs[index] = (ferrule_tensor){type, (int32_t)rank, shapes[index], NULL, NULL};
  const size_t bytes = bytes_of(&inputs[index]);
  require((inputs[index].data = malloc(bytes + 1)) != NULL);
  require(fread(inputs[index].data, 1, bytes, file) == bytes);
}

static void call(ferrule_model* model, ferrule_session* session, FILE* results) {
  require((ferrule_has_state(model) ? ferrule_session_run(session, inputs, outputs)
                                    : ferrule_run(model, inputs, outputs)) == 0);
  for (int i = 0; i < ferrule_output_count(model); ++i) {
    if (results) fwrite(outputs[i].data, 1, bytes_of(&outputs[i]), results);
    ferrule_release(&outputs[i]);
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char** argv) {
  require(argc == 4);
  ferrule_model* model = ferrule_load(argv[1], 0);
  ferrule_session* session = model ? ferrule_session_new(model) : NULL;
  FILE *given = fopen(argv[2], "rb"), *results = fopen(argv[3], "wb");
  require(session && given && results);
  require(ferrule_input_count(model) <= MAX_PORTS && ferrule_output_count(model) <= MAX_PORTS);
  for (int i = 0; i < ferrule_input_count(model); ++i)
    read_input(given, ferrule_input(model, i)->type, i);
  for (int i = 0; i < COMPARED_CALLS; ++i) call(model, session, results);
  require(fclose(results) == 0);
  for (int count; scanf("%d", &count) == 1; fflush(stdout)) {
    const double start = now();
    while (count-- > 0) call(model, session, NULL);
    printf("%.9f\n", now() - start);
  }
  return EXIT_SUCCESS;
}
