/* The bundle's example, with four threads that share a model. Its name is in UTF-8. */
#include <pthread.h>

#define main example_main
#include "example.c"
#undef main

enum { CALLERS = 4, ROUNDS = 10 };

static ferrule_model* shared;

static void* call(void* sizes) {
  for (int round = 0; round < ROUNDS; ++round) try_model(shared, sizes);
  return NULL;
}

int main(int argc, char** argv) {
  pthread_t callers[CALLERS];
  if (argc < 1 || (shared = ferrule_load("mod\303\250le.program", 0)) == NULL)
    fail(ferrule_error());
  for (int i = 0; i < CALLERS; ++i) {
    if (pthread_create(&callers[i], NULL, call, argv + 1) != 0) fail("no thread can be started");
  }
  for (int i = 0; i < CALLERS; ++i) pthread_join(callers[i], NULL);
  ferrule_free(shared);
  return EXIT_SUCCESS;
}
