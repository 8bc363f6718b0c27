#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace whimbrel::server {

enum class Encoding { Identity, Gzip, Deflate };

/// Of a Content-Encoding header. Throws a RequestError for any other.
Encoding encoding_named(std::string_view name);
/// The one that an Accept-Encoding header prefers.
Encoding preferred_encoding(std::string_view accepted);

/// Reads gzip, zlib or bare deflate data. `on_growth` gets each larger size before the result takes it, and may throw.
std::string decompress(std::string_view bytes, size_t limit, const std::function<void(size_t)>& on_growth = nullptr);
std::string compress(std::string_view bytes, Encoding encoding);

}  // namespace whimbrel::server
