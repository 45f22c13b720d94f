// Prints what a delivery says, or that it is not genuine. The arguments are SECRET BODY HEADERS.

import assert from "node:assert/strict";

import { verifyWebhook, WebhookVerificationError } from "sendonce";

const [secret, body, headers] = process.argv.slice(2);
try {
  const event = verifyWebhook(secret, Buffer.from(body), JSON.parse(headers));
  assert.deepEqual(verifyWebhook(secret, body, new Headers(JSON.parse(headers))), event);
  console.log(event.id, event.type, event.data.executionId);
} catch (error) {
  if (!(error instanceof WebhookVerificationError)) throw error;
  console.log("not genuine");
}
