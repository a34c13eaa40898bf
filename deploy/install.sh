#!/bin/sh
# Install the checkout in the current folder into a new environment: install.sh FOLDER
set -eu
target=$1
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

python3 -m venv "$scratch/tools"
"$scratch/tools/bin/pip" install --quiet uv
python3 -m venv --without-pip "$target"
"$scratch/tools/bin/uv" pip install --python "$target/bin/python" --constraint constraints.txt \
    --compile-bytecode --link-mode copy '.[rdkafka,avro]'
install deploy/entrypoint.sh "$target/bin/entrypoint"

# One replay checks the installation, and leaves numba's machine code for the entrypoint to hand on.
export NUMBA_CACHE_DIR="$target/numba"
"$target/bin/streamer" demo --write-log "$scratch/orders.csv"
"$target/bin/streamer" replay "$scratch/orders.csv" --out "$scratch/forecasts.jsonl"
chmod -R a+rX "$NUMBA_CACHE_DIR"
