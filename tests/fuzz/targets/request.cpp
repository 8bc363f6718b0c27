// Reads a request's body. The first byte says which kind it is, and in an inference request a zero ends the JSON.
// In one for text, the second byte is the route.
#include "fuzz/target.h"
#include "server/protocol/compression.h"
#include "server/protocol/json.h"
#include "server/protocol/text_reply.h"
#include "server/runtime/refusal.h"

namespace whimbrel::fuzz {
namespace {

using namespace server;

void echo(std::string_view body) {
  const size_t end = std::min(body.find('\0'), body.size());
  const InferRequest request = parse_infer_request(body.substr(0, end), body.substr(std::min(end + 1, body.size())));
  InferReply reply{.model = "m", .version = "1", .id = request.id};
  for (const auto& [name, value] : request.inputs)
    reply.outputs.push_back({name, value.tensor(), request.binary_outputs});
  write_infer_reply(reply);
}

void answer_text(TextRoute route, std::string_view body) {
  const TextRequest request = parse_text_request(route, body);
  const TextInfo info{.labels = {"label"}};
  write_text_reply(request, {"m", info, Tensor(ElementType::Float32, {std::ssize(request.inputs), 1})});
}

}  // namespace

void consume(std::string_view input) {
  const std::string_view body = input.substr(input.empty() ? 0 : 1);
  if (input.starts_with('z')) {
    decompress(body, 1 << 18);
  } else if (input.starts_with('x')) {
    parse_index_request(body);
  } else if (input.starts_with('l')) {
    parse_load_request(body);
  } else if (input.starts_with('t') && !body.empty()) {
    answer_text(static_cast<TextRoute>(static_cast<uint8_t>(body[0]) % 7), body.substr(1));
  } else if (input.starts_with('e')) {
    write_error(RequestError(Status::Invalid, body).what());
    preferred_encoding(body);
    encoding_named(body);
  } else {
    echo(body);
  }
}

std::string mutate(std::string input, Random& random) { return mutate_bytes(std::move(input), random); }

}  // namespace whimbrel::fuzz
