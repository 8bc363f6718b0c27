// What the sanitizers should see: the parsers on damaged input, and the threads that meet in a model.
#include <gtest/gtest.h>

#include <fstream>
#include <random>

#include "onnx_writer.h"
#include "server/config/files.h"
#include "server/http/routes.h"
#include "server/runtime/text.h"

namespace whimbrel::server {
namespace {

namespace fs = std::filesystem;

// Parses the text, and then seeded changes of it. A parser may refuse those, but throw nothing else.
void expect_robust(const std::string& text, const std::function<void(std::string_view)>& parse) {
  parse(text);
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string changed = text;
    const std::string piece =
        round % 2 == 0 ? text.substr(random() % text.size(), random() % 9) : std::string(1, random());
    changed.replace(random() % text.size(), round % 10 == 0 ? text.size() : random() % 4, piece);
    // In a block of its exact size, a read past the end is seen.
    const std::vector<char> exact(changed.begin(), changed.end());
    try {
      parse({exact.data(), exact.size()});
    } catch (const RequestError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(Text, BytesThatAreNotUtf8AreReplacedWhereverTheyStand) {
  EXPECT_EQ(valid_utf8("\xFFz\u00E9"), "\uFFFDz\u00E9");
  EXPECT_EQ(valid_utf8("cut \xE2\x82"), "cut \uFFFD");
  EXPECT_EQ(valid_utf8("\xED\xA0\x80!"), "\uFFFD!");
}

TEST(Parsers, ADamagedRequestIsReadOrRefused) {
  const std::string json = R"({"id":"a\"","parameters":{"timeout":5},"outputs":[{"name":"y"}],"inputs":[
      {"name":"a","datatype":"FP16","shape":[2,2],"data":[[1,NaN],[-2.5,3e4]]},
      {"name":"b","datatype":"BYTES","shape":[2],"parameters":{"binary_data_size":10}}]})";
  const std::string binary("\2\0\0\0ab\0\0\0\0", 10);
  expect_robust(json, [&](std::string_view text) { parse_infer_request(text, binary); });
  expect_robust(binary, [&](std::string_view bytes) { parse_infer_request(json, bytes); });
  expect_robust(compress(json, Encoding::Gzip), [](std::string_view bytes) { decompress(bytes, 1000); });
}

TEST(Parsers, ADamagedConfigPbtxtIsReadOrRefused) {
  ModelSettings settings;
  expect_robust(
      "name: 'a\\'' # b\nmax_batch_size: 4 dynamic_batching <max_queue_delay_microseconds: 5>\n"
      "instance_group [{count: 2}, {gpus: [0, 1]}]",
      [&](std::string_view text) { apply_pbtxt(text, settings); });
  std::string deep;
  while (deep.size() < 100'000) deep += "a{";
  EXPECT_THROW(apply_pbtxt(deep, settings), RequestError);
}

class Swapping : public testing::TestWithParam<int> {
 protected:
  Swapping() { fs::create_directories(folder_); }
  ~Swapping() override { fs::remove_all(folder_); }

  void add_version(int64_t version) const {
    const fs::path place = folder_ / "m" / std::to_string(version);
    fs::create_directories(place);
    std::ofstream(place / "model.onnx", std::ios::binary) << onnx::model(
        onnx::input("x", ElementType::Int64, {-1}) + onnx::initializer("v", Tensor::from<int64_t>({}, {version})) +
        onnx::node("Add", {"x", "v"}, "y") + onnx::output("y"));
  }

  static HttpReply call(Service& service, HttpRequest request, std::stop_token stop = {}) {
    const auto reply = std::make_shared<std::promise<HttpReply>>();
    answer_http(service, std::move(request), Gate::Pass(service.gate), std::move(stop),
                [reply](HttpReply given, Gate::Pass) { reply->set_value(std::move(given)); });
    return reply->get_future().get();
  }

  const fs::path folder_ = fs::temp_directory_path() / fmt::format("whimbrel-{}", std::random_device()());
};

TEST_P(Swapping, EveryRequestGetsItsOwnAnswerWhileOthersAreCancelledAndWatched) {
  ServeOptions options{.model_repository = folder_.string(), .allow_model_control = true};
  options.defaults.instances = 2;
  options.defaults.max_batch_rows = GetParam();
  options.defaults.max_wait_ms = 0;
  add_version(1);
  Service service(options, "");
  service.repository.refresh();

  std::atomic<int> answered = 0;
  const auto client = [&](const std::stop_token& done, bool compressed, bool cancels) {
    const std::string body = R"({"inputs":[{"name":"x","datatype":"INT64","shape":[1],"data":[1000]}]})";
    while (!done.stop_requested()) {
      std::stop_source gone;
      const std::jthread leaving([&] {
        if (cancels) gone.request_stop();
      });
      const HttpReply reply = call(service,
                                   {.method = "POST",
                                    .target = "/v2/models/m/infer",
                                    .content_encoding = compressed ? "gzip" : "",
                                    .body = compressed ? compress(body, Encoding::Gzip) : body},
                                   gone.get_token());
      if (cancels && reply.status == Status::Cancelled) continue;
      const std::string& text = reply.body.bytes;
      EXPECT_EQ(reply.status, Status::Ok) << text;
      const auto number_after = [&](std::string key) { return std::stoi(text.substr(text.find(key) + key.size())); };
      EXPECT_EQ(number_after(R"("data":[)"), 1000 + number_after(R"("model_version":")"));
      ++answered;
      answered.notify_all();
    }
  };
  std::vector<std::jthread> clients;
  for (int i = 0; i < 4; ++i) clients.emplace_back(client, i % 2 == 0, i >= 2);
  for (int version = 2; version <= 12; ++version) {
    add_version(version);
    service.repository.refresh();
    EXPECT_EQ(service.repository.find("m", "")->source().version, version - 1) << "it may be half written";
    if (version % 2 == 0) service.repository.refresh();
    if (version % 2 == 1) call(service, {"POST", "/v2/repository/models/m/load"});
    EXPECT_EQ(service.repository.find("m", "")->source().version, version);
    for (int i = 0; i < 8; ++i) answered.wait(answered);
    for (const char* page : {"/metrics", "/v2/models/stats", "/v2/diagnostics"})
      EXPECT_EQ(call(service, {"GET", page}).status, Status::Ok);
    service.repository.release_retired();
  }
}

INSTANTIATE_TEST_SUITE_P(RowsInABatch, Swapping, testing::Values(0, 4));

}  // namespace
}  // namespace whimbrel::server
