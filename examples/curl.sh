#!/bin/sh
# Ask about a video with curl. Usage: examples/curl.sh VIDEO
set -eu
url=${OMNI_GATEWAY_URL:-http://127.0.0.1:8080}
video=${1:?"give a video file"}

curl -sS --fail-with-body "$url/v1/chat/completions" \
    -H "Authorization: Bearer ${OMNI_GATEWAY_API_KEY:-unused}" \
    -F "file=@\"$video\"" -F prompt="What happens in this video?"
echo
