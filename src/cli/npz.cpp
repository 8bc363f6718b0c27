#include "cli/npz.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "cli/byte_reader.h"
#include "cli/npy.h"

namespace whimbrel::cli {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kZip64End = "PK\6\6";
constexpr std::string_view kZip64Locator = "PK\6\7";
constexpr size_t kEndBytes = 22;
constexpr size_t kZip64LocatorBytes = 20;
constexpr uint64_t kZip64Extra = 1;
/// In a 32-bit field, this says that the value is in the zip64 record.
constexpr uint64_t kTooLarge = 0xFFFFFFFF;

void expect(ByteReader& reader, std::string_view signature) {
  if (reader.take(signature.size()) != signature) reject("the .npz archive is damaged");
}

/// The central directory's offset and its number of entries.
std::pair<uint64_t, uint64_t> find_directory(std::string_view bytes) {
  const size_t end = bytes.size() < kEndBytes ? std::string_view::npos : bytes.rfind(kEnd, bytes.size() - kEndBytes);
  if (end == std::string_view::npos) reject("the .npz archive is cut short");
  const bool zip64 = end >= kZip64LocatorBytes && bytes.substr(end - kZip64LocatorBytes).starts_with(kZip64Locator);
  ByteReader record(bytes, zip64 ? ByteReader(bytes, end - kZip64LocatorBytes + 8).number(8) : end);
  expect(record, zip64 ? kZip64End : kEnd);
  record.take(zip64 ? 28 : 6);  // Versions and disks.
  const uint64_t count = record.number(zip64 ? 8 : 2);
  record.take(zip64 ? 8 : 4);  // The directory's size.
  return {record.number(zip64 ? 8 : 4), count};
}

void widen_from_zip64(ByteReader extras, std::initializer_list<uint64_t*> fields) {
  while (extras.rest().size() >= 4) {
    const uint64_t id = extras.number(2);
    ByteReader extra(extras.take(extras.number(2)));
    for (uint64_t* field : fields) {
      if (id == kZip64Extra && *field == kTooLarge) *field = extra.number(8);
    }
  }
}

NpzMember read_entry(ByteReader& directory, std::string_view archive) {
  NpzMember member;
  expect(directory, kDirectoryEntry);
  directory.take(4);  // Versions.
  if (directory.number(2) & 1) reject("the .npz archive is encrypted");
  const uint64_t method = directory.number(2);
  if (method != 0 && method != Z_DEFLATED) reject("zip compression method {} is not supported", method);
  member.deflated = method == Z_DEFLATED;
  directory.take(4);  // Time and date.
  member.checksum = directory.number(4);
  uint64_t stored_size = directory.number(4);
  member.size = directory.number(4);
  const uint64_t name_size = directory.number(2);
  const uint64_t extras_size = directory.number(2);
  const uint64_t comment_size = directory.number(2);
  directory.take(8);  // Disk and attributes.
  uint64_t offset = directory.number(4);
  member.name = directory.take(name_size);
  if (member.name.ends_with(".npy")) member.name.resize(member.name.size() - 4);
  widen_from_zip64(ByteReader(directory.take(extras_size)), {&member.size, &stored_size, &offset});
  directory.take(comment_size);

  ByteReader local(archive, offset);
  expect(local, kLocalHeader);
  local.take(22);  // What the directory has told.
  const uint64_t local_name_size = local.number(2);
  local.take(local_name_size + local.number(2));
  member.stored = local.take(stored_size);
  return member;
}

/// The result grows with what really comes out, so a false size takes no memory.
std::string decompress(std::string_view input, uint64_t size) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, inflateEnd);
  std::string output;
  std::array<char, 1 << 16> block{};
  for (int status = Z_OK; status != Z_STREAM_END;) {
    const auto offered = static_cast<uInt>(std::min(input.size(), block.size()));
    stream.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    status = inflate(&stream, Z_NO_FLUSH);
    input.remove_prefix(offered - stream.avail_in);
    output.append(block.data(), block.size() - stream.avail_out);
    if ((status != Z_OK && status != Z_STREAM_END) || output.size() > size) reject("the compressed data is damaged");
  }
  return output;
}

}  // namespace

bool is_npz(std::string_view bytes) { return bytes.starts_with(kLocalHeader) || bytes.starts_with(kEnd); }

std::vector<NpzMember> list_npz(std::string_view bytes) {
  const auto [offset, count] = find_directory(bytes);
  ByteReader directory(bytes, offset);
  std::vector<NpzMember> members;
  while (members.size() < count) members.push_back(read_entry(directory, bytes));
  return members;
}

Tensor parse_npz_member(const NpzMember& member) {
  return concerning(fmt::format("array '{}'", member.name), [&] {
    const std::string inflated = member.deflated ? decompress(member.stored, member.size) : "";
    const std::string_view bytes = member.deflated ? std::string_view(inflated) : member.stored;
    if (crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) != member.checksum) {
      reject("the data is damaged: its checksum is wrong");
    }
    return parse_npy(bytes);
  });
}

}  // namespace whimbrel::cli
