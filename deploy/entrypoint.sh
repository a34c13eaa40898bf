#!/bin/sh
# numba only reads a cache that it can also write to, so it gets a copy of the image's.
# On a CPU other than the builder's it compiles again, once for each pod.
set -eu
home=$(dirname "$0")/..
[ -d "$NUMBA_CACHE_DIR" ] || cp -R "$home/numba" "$NUMBA_CACHE_DIR"
exec "$home/bin/streamer" "$@"
