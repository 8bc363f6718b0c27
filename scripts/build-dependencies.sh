#!/usr/bin/env bash
# Builds, for another toolchain, static forms of the Debian libraries that the engine links, and those of its tests or
# of the command. So every build has the versions that are tested. It needs Debian 12 but not root, and fills only PREFIX.
set -euo pipefail

usage="usage: $0 PREFIX TOOLCHAIN_FILE tests|command"
prefix=$(realpath -m "${1:?$usage}")
toolchain=$(realpath "${2:?$usage}")
compiled=(fmtlib re2)
headers_only=(libprotozero-dev libutfcpp-dev nlohmann-json3-dev)
case "${3:-}" in
  tests) compiled+=(googletest) ;;
  command) compiled+=(simdjson prometheus-cpp libzip pcre2 utf8proc) headers_only+=(libcli11-dev libtomlplusplus-dev) ;;
  *) echo "$usage" >&2 && exit 2 ;;
esac

wanted="$3 ${OPTIMIZE:-} $(cat "$0" "$toolchain" | cksum)"
[[ $(cat "$prefix/.built" 2> /dev/null) == "$wanted" ]] && exit 0
if ! grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
  echo "This takes sources from Debian 12. Run it there, or in a container of debian:12" >&2
  exit 1
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p lists/partial "$prefix"/{licences,share,lib/pkgconfig}

# The machine's own mirrors, asked for sources as well, with lists that are ours.
# shellcheck disable=SC2016
apt-get indextargets --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' 'Origin: Debian' 'Created-By: Packages' |
  sort -u | sed 's/.*/deb &\ndeb-src &/' > sources.list
[[ -s sources.list ]] || { echo "apt knows no mirror of Debian. Run: sudo apt-get update" >&2 && exit 1; }
apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=-
  -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" download "${headers_only[@]}" unicode-data python3-six
"${apt[@]}" source --download-only "${compiled[@]}"

for package in *.deb; do dpkg-deb --extract "$package" root; done
for name in "${compiled[@]}"; do
  mkdir "$name"
  tar -xf "$name"_*.orig.tar.?z -C "$name" --strip-components 1
  cp "$name"/LICEN[CS]E* "$prefix/licences/$name"
done
for name in "${headers_only[@]}"; do cp "root/usr/share/doc/$name/copyright" "$prefix/licences/${name%-dev}"; done
cp -r root/usr/include "$prefix"
cp -r root/usr/share/cmake "$prefix/share"
printf 'Name: tomlplusplus\nDescription: As headers alone\nVersion: 3\nCflags: -I%s/include\n' "$prefix" \
  > "$prefix/lib/pkgconfig/tomlplusplus.pc"

# Debian leaves out RE2's generated tables.
sed -i "s|^_UNICODE_DIR = .*|_UNICODE_DIR = '$PWD/root/usr/share/unicode'|" re2/re2/unicode.py
for table in casefold groups; do
  PYTHONPATH=root/usr/lib/python3/dist-packages python3 "re2/re2/make_unicode_$table.py" > "re2/re2/unicode_$table.cc"
done
perl re2/re2/make_perl_groups.pl > re2/re2/perl_groups.cc

# NumPy's archives need nothing else of libzip.
deflate_only=(-DBUILD_{SHARED_LIBS,TOOLS,REGRESS,EXAMPLES,DOC}=OFF -DENABLE_{GNUTLS,MBEDTLS,OPENSSL,BZIP2,LZMA,ZSTD}=OFF)
for name in "${compiled[@]}"; do
  cmake -S "$name" -B "$name/build" -G Ninja --toolchain "$toolchain" --install-prefix "$prefix" \
    -Wno-dev -Wno-deprecated --no-warn-unused-cli --log-level=WARNING -DCMAKE_INSTALL_MESSAGE=NEVER \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="${OPTIMIZE:--O2} -DNDEBUG -ffunction-sections -fdata-sections" \
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_{C,CXX}_VISIBILITY_PRESET=hidden -DCMAKE_INSTALL_LIBDIR=lib \
    -DFMT_TEST=OFF -DFMT_DOC=OFF -DFMT_OS=OFF -DRE2_BUILD_TESTING=OFF -DBUILD_GMOCK=OFF \
    -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF \
    -DENABLE_PULL=OFF -DENABLE_PUSH=OFF -DENABLE_TESTING=OFF -DUSE_THIRDPARTY_LIBRARIES=OFF "${deflate_only[@]}"
  cmake --build "$name/build" -j "${JOBS:-$(nproc)}" --target install
done
echo "$wanted" > "$prefix/.built"
