#!/usr/bin/env bash
# Makes the Python environment in VENV if there is none, and installs requirements/GROUP.txt if that has changed.
set -euo pipefail

venv=${1:?usage: $0 VENV GROUP}
group=${2:?usage: $0 VENV GROUP}
requirements=$(dirname "$0")/../requirements
stamp=$venv/.installed-$group
wanted=$(cat "$requirements"/*.txt | cksum)

[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
[[ $(cat "$stamp" 2> /dev/null) == "$wanted" ]] && exit 0
echo "Installing the Python packages for '$group' into $venv"
"$venv/bin/python" -m pip install --disable-pip-version-check -r "$requirements/$group.txt"
echo "$wanted" > "$stamp"
