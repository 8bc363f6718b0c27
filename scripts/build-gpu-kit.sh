#!/usr/bin/env bash
# Packs all that `make check-gpu` needs into one file, for a machine that has a GPU's driver and nothing else.
set -euo pipefail
cd "$(dirname "$0")/.."

archive=${1:?usage: $0 ARCHIVE PYTHON}
version=$("${2:?usage: $0 ARCHIVE PYTHON}" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
most_bytes=60000000
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
kit=$scratch/gpu-kit
packages=$kit/python/lib/python$version/site-packages

micromamba create --quiet --yes --always-copy --prefix "$kit/python" --channel conda-forge "python=$version" pip
"$kit/python/bin/python" -m pip install --quiet --no-compile --root-user-action=ignore -r requirements/gpu-kit.txt
(
  cd "$kit/python"
  rm -rf conda-meta include man share ssl ./*-conda* compiler_compat
  find bin -mindepth 1 ! -name "python$version" -delete
  # The machine's own C++ library must serve, as its driver may need a newer one.
  rm -rf lib/{*.a,lib{stdc++,gcc_s,gomp,icu,sqlite,tcl,tk,python,ncurses,tinfo,form,menu,panel}*,{tcl,tk,itcl,tdbc,sqlite,thread,terminfo,icu}*}
  rm -rf "lib/python$version"/{config-*,ensurepip,idlelib,lib2to3,pydoc_data,test,tkinter}
  rm -rf "$packages"/{pip*,setuptools*,distutils-precedence.pth,cv2,opencv*,onnxruntime/{transformers,quantization,tools},onnx/test}
  find . -type d \( -name __pycache__ -o -path '*/numpy/*/tests' \) -prune -exec rm -rf {} +
  strip "bin/python$version" "lib/python$version"/lib-dynload/*.so
)

git ls-files --cached --others --exclude-standard bench tests examples/demo pyproject.toml LICENSE* | xargs cp --parents -t "$kit"
tar --create --dereference --exclude=bin --exclude=__pycache__ build/release/python/whimbrel build/release/tests/providers/shims/*.so |
  tar --extract --directory "$kit"
cp --parents --no-dereference build/release/src/libwhimbrel*.so* "$kit"
mkdir "$kit/lib" "$kit/loaders"
ldd build/release/python/whimbrel/_native*.so | awk '$1 ~ /^lib(crypto|fmt|re2|pcre2|utf8proc)/ { print $3 }' | xargs cp -t "$kit/lib"
# For a container that has a driver, but not the libraries that open it.
/sbin/ldconfig -p | awk '$1 ~ /^lib(vulkan|EGL|GLdispatch)\.so\.[0-9]$/ { print $NF }' | xargs cp -t "$kit/loaders"

cat > "$kit/check-gpu" << END
#!/usr/bin/env bash
set -euo pipefail
kit=\$(realpath "\$(dirname "\$0")")
if [[ -z \${WHIMBREL_ONNXRUNTIME_LIBRARY:-} ]]; then
  WHIMBREL_ONNXRUNTIME_LIBRARY=\$(python3 -c 'import importlib.metadata as m
print(m.distribution("onnxruntime-gpu").locate_file("onnxruntime/capi"))' 2> /dev/null || true)
fi
export WHIMBREL_ONNXRUNTIME_LIBRARY WHIMBREL_REQUIRE_VULKAN=1 WHIMBREL_CACHE=\$kit/cache
export PYTHONPATH=\$kit/build/release/python:\$kit PYTHONHOME=\$kit/python PYTHONNOUSERSITE=1 PYTHONUNBUFFERED=1
export LD_LIBRARY_PATH=\$kit/build/release/src:\$kit/lib\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}
[[ \$(/sbin/ldconfig -p) == *libvulkan.so.1* ]] || LD_LIBRARY_PATH+=:\$kit/loaders
"\$kit/python/bin/python$version" -m bench.gpu.check 2> gpu-check.log | tee gpu-report.md
END
git describe --always --dirty > "$kit/commit"
chmod +x "$kit/check-gpu"

tar --create --directory "$scratch" gpu-kit | xz --x86 --lzma2=preset=6,dict=64MiB --threads=0 > "$scratch/kit.tar.xz"
bytes=$(stat -c %s "$scratch/kit.tar.xz")
((bytes < most_bytes)) || { echo "The kit takes $bytes bytes, but may take $most_bytes" >&2 && exit 1; }
mv "$scratch/kit.tar.xz" "$archive"
echo "$archive: $((bytes / 1000000)) MB"
