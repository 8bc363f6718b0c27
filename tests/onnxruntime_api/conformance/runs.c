#include <semaphore.h>

#include "harness.h"

static void test_plain_runs(OrtSession* session, OrtValue* x) {
  OrtValue* outputs[2] = {0};
  OrtValue* bias = new_floats(SHAPE(3), FLOATS(0, 0, 1));
  OK(Run(session, NULL, NAMES("bias", "x"), VALUES(bias, x), 2, NAMES("z", "y"), 2, outputs));
  EXPECT(holds_floats(outputs[0], FLOATS(-1, -4, -10)) && holds_floats(outputs[1], FLOATS(1, 4, 10)));
  api->ReleaseValue(outputs[1]);

  /* The first output is now preallocated, and the second is not. */
  OrtValue* const kept = outputs[0];
  void *before = NULL, *after = NULL;
  outputs[1] = NULL;
  OK(GetTensorMutableData(kept, &before));
  OK(Run(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y", "z"), 2, outputs));
  OK(GetTensorMutableData(outputs[0], &after));
  EXPECT(outputs[0] == kept && before == after && holds_floats(kept, FLOATS(11, 24, 39)));
  EXPECT(holds_floats(outputs[1], FLOATS(-11, -24, -39)));
  api->ReleaseValue(outputs[0]);
  api->ReleaseValue(outputs[1]);

  OrtValue *y = NULL, *integers = NULL;
  OK(CreateTensorAsOrtValue(heap, SHAPE(1, 3), INT64, &integers));
  FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), VALUES(integers), 1, NAMES("y"), 1, &y));
  FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), VALUES(bias), 1, NAMES("y"), 1, &y));
  FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("other"), VALUES(x), 1, NAMES("y"), 1, &y));
  FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("scaled"), 1, &y));
  FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y"), 0, &y));
  FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), VALUES(NULL), 1, NAMES("y"), 1, &y));
  FAILS(ORT_INVALID_ARGUMENT, Run(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &integers));
  FAILS_SOMEHOW(Run(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &bias));
  FAILS_SOMEHOW(Run(session, NULL, NULL, NULL, 0, NAMES("y"), 1, &y));
  OURS_REFUSES(Run(session, NULL, NULL, VALUES(x), 1, NAMES("y"), 1, &y));
  OURS_REFUSES(Run(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, NULL));
  EXPECT(y == NULL);
  api->ReleaseValue(integers);
  api->ReleaseValue(bias);
}

static void test_containers(void) {
  OrtSession* session = new_session("containers.onnx", NULL);
  OrtValue* row = new_floats(SHAPE(1, 2), FLOATS(3, 4));
  OrtValue *rows = NULL, *words = NULL, *map = NULL, *part = NULL, *outputs[4] = {0};
  OK(CreateValue(VALUES(row, row), 2, ONNX_TYPE_SEQUENCE, &rows));
  OK(CreateTensorAsOrtValue(heap, SHAPE(1), STRING, &words));
  OK(FillStringTensor(words, NAMES("word"), 1));
  OK(Run(session, NULL, NAMES("rows", "words"), VALUES(rows, words), 2, NAMES("joined", "scores", "twice", "maybe_not"),
         4, outputs));
  EXPECT(holds_floats(outputs[0], FLOATS(3, 4, 3, 4)));
  OK(GetValue(outputs[1], 1, heap, &map));
  OK(GetValue(map, 1, heap, &part));
  EXPECT(holds_floats(part, FLOATS(3, 4)));
  size_t length = 0;
  int has_value = 1;
  OK(GetStringTensorDataLength(outputs[2], &length));
  OK(HasValue(outputs[3], &has_value));
  EXPECT(length == 8 && has_value == 0);
  OrtValue* all[] = {row, rows, words, map, part, outputs[0], outputs[1], outputs[2], outputs[3]};
  for (size_t i = 0; i < sizeof(all) / sizeof(all[0]); ++i) api->ReleaseValue(all[i]);
  api->ReleaseSession(session);
}

typedef struct {
  sem_t finished;
  size_t count;
  OrtStatus* status;
} Outcome;

static void finish(void* outcome, OrtValue** outputs, size_t count, OrtStatus* status) {
  (void)outputs;
  ((Outcome*)outcome)->count = count;
  ((Outcome*)outcome)->status = status;
  sem_post(&((Outcome*)outcome)->finished);
}

#define FINISHES(code, outcome) \
  (sem_wait(&(outcome).finished), report_status((outcome).status, code, "the callback", __FILE__, __LINE__))

static void test_background_runs(OrtSession* session, OrtValue* x) {
  Outcome outcome;
  sem_init(&outcome.finished, 0, 0);
  OrtValue* y = NULL;
  OK(RunAsync(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &y, finish, &outcome));
  FINISHES(ORT_OK, outcome);
  EXPECT(outcome.count == 1 && holds_floats(y, FLOATS(11, 24, 39)));
  api->ReleaseValue(y);
  y = NULL;
  OK(RunAsync(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("other"), 1, &y, finish, &outcome));
  FINISHES(ORT_INVALID_ARGUMENT, outcome);
  EXPECT(outcome.count == 0);
  OURS_REFUSES(RunAsync(session, NULL, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &y, NULL, NULL));

  OrtSessionOptions* two_threads = new_options();
  OK(SetIntraOpNumThreads(two_threads, 2));
  OrtSession* endless = new_session("endless.onnx", two_threads);
  OrtRunOptions* options = NULL;
  OK(CreateRunOptions(&options));
  OK(RunAsync(endless, options, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &y, finish, &outcome));
  OK(RunOptionsSetTerminate(options));
  FINISHES(ORT_FAIL, outcome);
  FAILS(ORT_FAIL, Run(session, options, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &y));
  OK(RunOptionsUnsetTerminate(options));
  OK(Run(session, options, NAMES("x"), VALUES(x), 1, NAMES("y"), 1, &y));
  api->ReleaseValue(y);
  api->ReleaseRunOptions(options);
  api->ReleaseSession(endless);
}

static void test_bindings(OrtSession* session, OrtValue* x) {
  OrtIoBinding* binding = NULL;
  OrtValue* y = new_floats(SHAPE(1, 3), FLOATS(0, 0, 0));
  OK(CreateIoBinding(session, &binding));
  FAILS_SOMEHOW(BindInput(binding, "other", x));
  /* ONNX Runtime's binding is of no use after that. */
  api->ReleaseIoBinding(binding);
  OK(CreateIoBinding(session, &binding));
  OK(BindInput(binding, "x", x));
  OK(BindOutput(binding, "y", y));
  OK(BindOutputToDevice(binding, "z", heap->Info(heap)));
  OK(SynchronizeBoundInputs(binding));
  OrtRunOptions* options = NULL;
  OK(CreateRunOptions(&options));
  OK(RunWithBinding(session, options, binding));
  OK(SynchronizeBoundOutputs(binding));
  EXPECT(holds_floats(y, FLOATS(11, 24, 39)));

  char* names = NULL;
  size_t *lengths = NULL, count = 0;
  OK(GetBoundOutputNames(binding, COUNTING, &names, &lengths, &count));
  EXPECT(count == 2 && lengths[0] == 1 && lengths[1] == 1 && memcmp(names, "yz", 2) == 0);
  OK(AllocatorFree(COUNTING, names));
  OK(AllocatorFree(COUNTING, lengths));
  OrtValue** values = NULL;
  OK(GetBoundOutputValues(binding, COUNTING, &values, &count));
  api->ClearBoundInputs(binding);
  FAILS_SOMEHOW(RunWithBinding(session, options, binding));
  api->ClearBoundOutputs(binding);
  EXPECT(count == 2 && holds_floats(values[0], FLOATS(11, 24, 39)) && holds_floats(values[1], FLOATS(-11, -24, -39)));
  api->ReleaseValue(values[0]);
  api->ReleaseValue(values[1]);
  OK(AllocatorFree(COUNTING, values));
  OK(GetBoundOutputValues(binding, COUNTING, &values, &count));
  EXPECT(count == 0 && values == NULL);
  api->ReleaseRunOptions(options);
  api->ReleaseIoBinding(binding);
  api->ReleaseValue(y);
}

void test_runs(void) {
  /* ONNX Runtime runs in the background only with more than one thread. */
  OrtSessionOptions* options = new_options();
  OK(SetIntraOpNumThreads(options, 2));
  OrtSession* session = new_session("dense.onnx", options);
  OrtValue* x = new_floats(SHAPE(1, 3), FLOATS(1, 2, 3));
  test_plain_runs(session, x);
  test_containers();
  test_background_runs(session, x);
  test_bindings(session, x);
  api->ReleaseValue(x);
  api->ReleaseSession(session);
}
