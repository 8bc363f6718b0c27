/* Has the demo's classifier read a 7, on a session and then on a pool: digits examples/demo/digits.onnx */

#include <stdio.h>
#include <whimbrel/whimbrel.h>

enum { kSize = 16 };

/* The pool's callbacks: an instance is a session on the shared weights, a request is pixels, and a response a digit. */
static whimbrel_status create(void* user, int32_t index, int64_t generation, int32_t threads, const whimbrel_stop* stop,
                              void** instance) {
  const whimbrel_session_options options = {.size = sizeof options, .intra_op_threads = threads};
  whimbrel_session* session = NULL;
  const whimbrel_status status = whimbrel_session_share(user, &options, &session);
  (void)index, (void)generation, (void)stop;
  *instance = session;
  return status;
}

static void destroy(void* user, void* instance) {
  (void)user;
  whimbrel_session_free(instance);
}

static whimbrel_status execute(void* user, void* instance, const void* pixels, size_t bytes, const whimbrel_stop* stop,
                               whimbrel_buffer* response) {
  static char digits[] = "0123456789";
  const int64_t shape[] = {1, kSize, kSize};
  const char* name = whimbrel_session_input_name(instance, 0);
  const whimbrel_run_options options = {.size = sizeof options, .stop = stop};
  whimbrel_tensor* image = NULL;
  whimbrel_tensor* output = NULL;
  whimbrel_status status = whimbrel_tensor_view(WHIMBREL_FLOAT32, shape, 3, pixels, bytes, &image);
  (void)user;
  if (status == WHIMBREL_OK) status = whimbrel_session_run(instance, &name, &image, 1, NULL, &output, 1, &options);
  if (status == WHIMBREL_OK) {
    const float* probabilities = whimbrel_tensor_data(output).data;
    int best = 0;
    for (int digit = 1; digit < 10; ++digit) best = probabilities[digit] > probabilities[best] ? digit : best;
    *response = (whimbrel_buffer){&digits[best], 1};
  }
  whimbrel_tensor_free(image);
  whimbrel_tensor_free(output);
  return status;
}

static whimbrel_status read_on_a_pool(whimbrel_session* session, const void* pixels, size_t bytes) {
  const whimbrel_pool_callbacks callbacks = {
      .size = sizeof callbacks, .user = session, .create = create, .execute = execute, .destroy = destroy};
  const whimbrel_pool_options options = {.size = sizeof options, .instances = 2};
  whimbrel_pool* pool = NULL;
  whimbrel_buffer response = {0};
  whimbrel_status status = whimbrel_pool_create(&callbacks, &options, &pool);
  if (status == WHIMBREL_OK) status = whimbrel_pool_run(pool, pixels, bytes, NULL, &response);
  if (status == WHIMBREL_OK) printf("pool: %s\n", (const char*)response.data);
  whimbrel_buffer_free(&response);
  whimbrel_pool_free(pool);
  return status;
}

int main(int argc, char** argv) {
  float seven[kSize][kSize] = {{0}};
  whimbrel_session* session = NULL;
  whimbrel_buffer digit = {0};
  if (argc != 2) {
    fputs("usage: digits digits.onnx\n", stderr);
    return 2;
  }
  for (int x = 4; x < 12; ++x) seven[2][x] = 1;
  for (int y = 2; y < 14; ++y) seven[y][11 - y * 2 / 5] = seven[y][12 - y * 2 / 5] = 1;

  whimbrel_status status = whimbrel_session_open(argv[1], NULL, &session);
  if (status == WHIMBREL_OK) status = execute(NULL, session, seven, sizeof seven, NULL, &digit);
  if (status == WHIMBREL_OK) printf("session: %c\n", *(const char*)digit.data);
  if (status == WHIMBREL_OK) status = read_on_a_pool(session, seven, sizeof seven);
  if (status != WHIMBREL_OK) fprintf(stderr, "error %d: %s\n", (int)status, whimbrel_last_error());
  whimbrel_session_free(session);
  return status != WHIMBREL_OK;
}
