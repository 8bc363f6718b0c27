#include "server/protocol/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "server/runtime/refusal.h"
#include "server/runtime/text.h"

namespace whimbrel::server {
namespace {

constexpr size_t kBlock = 64 << 10;
constexpr int kGzipWindow = MAX_WBITS + 16;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

// "deflate" means zlib's format, but some clients leave its header out.
int window_for(std::string_view bytes) {
  if (bytes.starts_with("\x1f\x8b")) return kGzipWindow;
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(bytes[i]); };
  const bool has_header = bytes.size() >= 2 && (byte(0) & 15) == Z_DEFLATED && (byte(0) * 256 + byte(1)) % 31 == 0;
  return has_header ? MAX_WBITS : -MAX_WBITS;
}

// zlib counts in 32 bits.
void refill(z_stream& stream, std::string_view& rest) {
  if (stream.avail_in > 0) return;
  stream.next_in = reinterpret_cast<const Bytef*>(rest.data());
  stream.avail_in = static_cast<uInt>(std::min<size_t>(rest.size(), 1 << 30));
  rest.remove_prefix(stream.avail_in);
}

}  // namespace

Encoding encoding_named(std::string_view name) {
  if (name.empty() || equal_ignoring_case(name, "identity")) return Encoding::Identity;
  if (equal_ignoring_case(name, "gzip") || equal_ignoring_case(name, "x-gzip")) return Encoding::Gzip;
  if (equal_ignoring_case(name, "deflate")) return Encoding::Deflate;
  refuse(Status::UnknownEncoding, "the Content-Encoding is '{}', but must be gzip or deflate", name);
}

Encoding preferred_encoding(std::string_view accepted) {
  Encoding best = Encoding::Identity;
  double best_weight = 0;
  while (!accepted.empty()) {
    const std::string_view item = accepted.substr(0, accepted.find(','));
    accepted.remove_prefix(std::min(item.size() + 1, accepted.size()));
    const std::string_view name = trimmed(item.substr(0, item.find(';')));
    const size_t equals = item.find('=');
    const double weight = equals == item.npos ? 1 : std::atof(std::string(item.substr(equals + 1)).c_str());
    const auto is_name = [&](std::string_view known) { return equal_ignoring_case(name, known); };
    if (weight <= best_weight || !(is_name("gzip") || is_name("deflate") || is_name("identity"))) continue;
    best = encoding_named(name);
    best_weight = weight;
  }
  return best;
}

std::string decompress(std::string_view bytes, size_t limit, const std::function<void(size_t)>& on_growth) {
  z_stream stream{};
  if (inflateInit2(&stream, window_for(bytes)) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  std::string out;
  for (char block[kBlock];;) {
    refill(stream, bytes);
    stream.next_out = reinterpret_cast<Bytef*>(block);
    stream.avail_out = kBlock;
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      reject("the body cannot be decompressed: {}", stream.msg != nullptr ? stream.msg : "it is cut short");
    const size_t made = kBlock - stream.avail_out;
    if (out.size() + made > limit)
      refuse(Status::TooLarge, "the body is over the limit of {} bytes once decompressed", limit);
    if (on_growth) on_growth(out.size() + made);
    out.append(block, made);
    if (status != Z_STREAM_END) continue;
    if (stream.avail_in == 0 && bytes.empty()) return out;
    // A gzip file may have several members.
    inflateReset(&stream);
  }
}

std::string compress(std::string_view bytes, Encoding encoding) {
  z_stream stream{};
  const int window = encoding == Encoding::Gzip ? kGzipWindow : MAX_WBITS;
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, window, 8, Z_DEFAULT_STRATEGY) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, deflateEnd);
  std::string out;
  for (char block[kBlock];;) {
    refill(stream, bytes);
    stream.next_out = reinterpret_cast<Bytef*>(block);
    stream.avail_out = kBlock;
    const int status = deflate(&stream, bytes.empty() ? Z_FINISH : Z_NO_FLUSH);
    out.append(block, kBlock - stream.avail_out);
    if (status == Z_STREAM_END) return out;
  }
}

}  // namespace whimbrel::server
