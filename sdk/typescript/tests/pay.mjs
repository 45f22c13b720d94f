// Pays each recipient under a key of its own, and prints the kind of each outcome.
// The arguments are RETRY_FOR_SECONDS AMOUNT RECIPIENT...

import { Client } from "sendonce";

const [retryFor, amount, ...recipients] = process.argv.slice(2);
const { SENDONCE_HOST: host, SENDONCE_API_KEY: apiKey } = process.env;
const client = new Client({ host, apiKey, retryForSeconds: Number(retryFor) });
for (const recipientAddress of recipients) {
  const request = { network: "local", recipientAddress, amount };
  console.log((await client.transfer(request, { idempotencyKey: `pay-${recipientAddress}` })).kind);
}
