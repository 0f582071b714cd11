#!/usr/bin/env bash
# Uses a work queue, then writes and follows a stream, with amqp-tools.
# They send no arguments, so another client must have declared the stream,
# and they can only read it from its next message, unfiltered.
set -euo pipefail

url=--url=${AMQP_URL:?is not set}
stream=${1:?usage: amqp_tools.sh STREAM}

expect() {
  [ "$2" = "$3" ] && return
  echo "$1: got '$2', want '$3'" >&2
  exit 1
}

jobs=$(amqp-declare-queue "$url" --durable --queue "jobs-$$-$RANDOM")
trap 'amqp-delete-queue "$url" --queue "$jobs" >/dev/null' EXIT
printf '%s\n' pack label ship | amqp-publish "$url" --routing-key "$jobs" --persistent --line-buffered

# amqp-consume runs a command for each message, and acks only if it succeeds.
consume=(timeout 10 amqp-consume "$url" --prefetch-count 1)
expect "failed job" "$("${consume[@]}" --queue "$jobs" --count 1 -- sh -c 'cat; exit 1')" pack
expect "jobs" "$("${consume[@]}" --queue "$jobs" --count 2 cat)" $'pack\nlabel'
expect "last job" "$(amqp-get "$url" --queue "$jobs")" ship
expect "status of amqp-get on an empty queue" "$(amqp-get "$url" --queue "$jobs" || echo $?)" 2

# Nothing says when the reader has started, so publish until it has had a message.
exec 3< <("${consume[@]}" --queue "$stream" --count 1 cat)
order=
for _ in {1..50}; do
  amqp-publish "$url" --routing-key "$stream" --header 'x-stream-filter-value: eu' --body $'tea\n'
  read -r -t 0.2 -u 3 order && break
done
expect "stream" "$order" tea
echo ok
