#!/usr/bin/env bash
# The safe first-write sequence, with curl and jq. Running it again with the same WORK never pays twice.
#
#   SENDONCE_API_KEY=kh_... examples/first_write.sh CHAIN RECIPIENT AMOUNT WORK
#
# Exits 0 if the payment is proven, 1 if it failed or was refused, and 3 if the outcome is not known yet.
set -euo pipefail
chain=${1:?CHAIN} recipient=${2:?RECIPIENT} amount=${3:?AMOUNT} work=${4:?WORK, such as invoice-1042}
host=${SENDONCE_HOST:-http://127.0.0.1:8420}
: "${SENDONCE_API_KEY:?}"
reply=$(mktemp)
trap 'rm -f "$reply"' EXIT

stop() { echo "$2" >&2; exit "$1"; }
holds() { jq --exit-status "$1" "$reply" >/dev/null; }
field() { jq --raw-output "$1" "$reply"; }

# Repeats the very same request through broken connections, 429 and 5xx. The API key stays out of the process list.
call() {
  local code
  code=$(curl --silent --show-error --max-time 40 --retry 6 --retry-all-errors --write-out '%{http_code}' \
    --header @- --output "$reply" "$host/api/$1" "${@:2}" <<<"Authorization: Bearer $SENDONCE_API_KEY") || code=none
  case $code in
    2??) ;;
    400 | 401 | 403 | 409) stop 1 "Refused: $(field .error)" ;;
    *) stop 3 "No answer. Run this again with the same WORK." ;;
  esac
}

# The amount is a string, so that nothing rounds it.
body=$(jq --null-input --arg chain "$chain" --arg to "$recipient" --arg amount "$amount" \
  '{chainId: $chain, recipientAddress: $to, amount: $amount}')

# 1. A dry run, unless an earlier run got the work accepted: the balance may be too low now because it was paid.
call execute --get --data-urlencode "idempotencyKey=$work"
if holds '.executions == []'; then
  call execute/transfer --json "$(jq '.simulate = true' <<<"$body")"
  holds '.success and (.wouldRevert | not)' || stop 1 "It would fail: $(field .error)"
fi

# 2. Send under a key that names the work, not the attempt.
call execute/transfer --json "$body" --header "Idempotency-Key: $work"

# 3. Poll that execution, or an operator's retry of it if it failed.
id=$(field .executionId)
while call "execute/$id/status"
  holds '.status == "pending" or .status == "running" or (.status == "failed" and .retriedAs)'; do
  id=$(field 'if .status == "failed" then .retriedAs else .executionId end')
  sleep "$(field .pollIntervalHint)"
done

# 4. Believe the receipts, not the status word alone.
if holds '.status == "completed" and .receipts != [] and all(.receipts[]; .verified and .receiptStatus == "success")'; then
  echo "Paid: $(field .transactionHash)"
elif holds '.status == "failed"'; then
  stop 1 "Failed: $(field .error)"
else
  stop 3 "Execution $id is $(field .status), with no proof yet. Never send it under another key."
fi
