#pragma once

#include "server/protocol/inference.h"

// HTTP's bodies. The parsers throw a RequestError that names the cause.
namespace whimbrel::server {

inline constexpr size_t kMaxJsonDepth = 64;

/// `binary` is what follows the JSON in the binary tensor extension.
InferRequest parse_infer_request(std::string_view json, std::string_view binary = {});
/// Whether it asks for the ready models only.
bool parse_index_request(std::string_view json);
void parse_load_request(std::string_view json);

struct ReplyBody {
  std::string bytes;
  /// Set if binary data follows the JSON.
  std::optional<size_t> json_size = std::nullopt;
};

ReplyBody write_infer_reply(const InferReply& reply);
std::string write_error(std::string_view message);

}  // namespace whimbrel::server
