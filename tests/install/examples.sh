#!/bin/sh
# Installs a build, builds the C examples against that, and runs them. Each checks its own results.
#
#     tests/install/examples.sh BUILD DEVICE...        CC and CFLAGS apply to the examples
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cmake --install "$1" --prefix "$folder/prefix" >/dev/null
cmake -S "$(dirname "$0")/../../examples" -B "$folder/build" -DCMAKE_PREFIX_PATH="$folder/prefix" \
    -DCMAKE_RUNTIME_OUTPUT_DIRECTORY="$folder/bin" >/dev/null
cmake --build "$folder/build" >/dev/null
shift
for device; do
    for example in "$folder"/bin/*; do
        EFT_CACHE_DIR="$folder/cache" EFT_NUM_THREADS=4 "$example" "$device"
    done
done
