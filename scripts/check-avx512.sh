#!/usr/bin/env bash
# Runs the kernel tests of build/release in Linux under Bochs, on CPUs that QEMU cannot emulate.
# Usage: check-avx512.sh [CPU [TEST_FILTER]], with a CPU from the table below. Without one it takes each in turn.
set -euo pipefail
cd "$(dirname "$0")/.."

# Bochs's model, what the engine must find in it, and the tests that show something new there.
integers='Variant.*:IntegerProduct.*:BlockProduct.*'
declare -A cpus=(
  [sapphire-rapids]="sapphire_rapids avx512+dot+bf16 *"
  [skylake]="corei7_skylake_x avx512 $integers"
  [arrow-lake]="arrow_lake avx2+dot $integers"
)
work=$PWD/build/bochs
tools=$work/tools
tests=build/release/tests/cpu/cpu_test

# Debian 12's Bochs knows neither AVX-VNNI nor bfloat16. Debian 13's is unpacked here with its libraries, not installed.
fetch_tools() {
  local state=$work/apt mirror kernel
  rm -rf "$state" "$tools"
  mkdir -p "$state"/{lists,archives}/partial "$tools"
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" > "$state/sources.list"
  local apt=(-o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- -o Dir::State="$state"
    -o Dir::State::status=/dev/null -o Dir::Cache="$state" -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)")
  apt-get "${apt[@]}" -qq update
  apt-get "${apt[@]}" -qq install --download-only --no-install-recommends bochs bochs-term bochsbios vgabios \
    busybox-static isolinux syslinux-common
  # The system's own release has a kernel that unpacks several times faster.
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
  (cd "$state/archives" && apt-get -o APT::Sandbox::User="$(id -un)" -qq download "$kernel")
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$tools"; done
  rm -rf "$state"
  touch "$tools/complete"
}

# A CD that boots into the tests, and reports on the serial port.
make_cd() {
  local run=$1 expected=$2 filter=$3
  mkdir -p "$run"/{root,cd}
  ldd "$tests" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$run/root"
  cp "$tests" "$tools/usr/bin/busybox" "$run/root"
  cat > "$run/root/init" << INIT
#!/busybox sh
WHIMBREL_TEST_CPU=$expected /cpu_test --gtest_color=no --gtest_print_time=0 --gtest_filter='$filter'
echo "exit status \$?"
/busybox sleep 1
/busybox reboot -f
INIT
  chmod +x "$run/root/init"
  (cd "$run/root" && find . | cpio --quiet -o -H newc > ../cd/initrd)
  cp "$tools"/boot/vmlinuz-* "$run/cd/linux"
  cp "$tools"/usr/lib/{ISOLINUX/isolinux.bin,syslinux/modules/bios/ldlinux.c32} "$run/cd"
  # Bochs announces FSRM without ERMS, on which the kernel's memmove never ends.
  echo "default linux initrd=initrd console=ttyS0,115200 quiet acpi=off reboot=triple panic=-1 nokaslr noxsaves" \
    "mitigations=off cryptomgr.notests init_on_alloc=0 clearcpuid=fsrm" > "$run/cd/isolinux.cfg"
  xorriso -as mkisofs -quiet -o "$run/cd.iso" -b isolinux.bin -no-emul-boot -boot-load-size 4 \
    -boot-info-table "$run/cd"
}

check() {
  local run=$work/$1 libraries=$tools/usr/lib/x86_64-linux-gnu model expected filter
  read -r model expected filter <<< "${cpus[$1]:?is not one of ${!cpus[*]}}"
  echo "== $1; see $run/serial.log"
  rm -rf "$run"
  make_cd "$run" "$expected" "${2:-$filter}"
  cat > "$run/bochsrc" << CONFIG
display_library: term
romimage: file=$tools/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=$tools/usr/share/vgabios/vgabios.bin
cpu: model=$model, ips=50000000, reset_on_triple_fault=0
memory: guest=512, host=512
ata0-master: type=cdrom, path=$run/cd.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=$run/serial.log
sound: driver=dummy
speaker: enabled=0
log: $run/bochs.log
panic: action=fatal
CONFIG
  # Bochs stops, with a failure, at the triple fault that stands for the reboot.
  TERM=vt100 LTDL_LIBRARY_PATH=$libraries/bochs/plugins timeout -s KILL 7200 "$libraries/ld-linux-x86-64.so.2" \
    --library-path "$libraries" "$tools/usr/bin/bochs-bin" -q -f "$run/bochsrc" < /dev/null &> "$run/screen.log" || true
  grep -vE '^\[( RUN  | +OK |-+\])|^\s*$' "$run/serial.log"
  grep -q '^exit status 0' "$run/serial.log"
}

scripts/install-packages.sh bochs
[[ -e $tools/complete ]] || fetch_tools
if (($#)); then check "$@"; else for cpu in "${!cpus[@]}"; do check "$cpu"; done; fi
