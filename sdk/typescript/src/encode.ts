// Turns a request into the server's JSON, and refuses whatever could be rounded or misread.

import type { Call, Check } from "./requests.js";

const MAX_KEY_LENGTH = 255;

type Fields = Partial<Call> & { action?: Call; requires?: readonly Check[] };

export function encode(request: object, { dryRun = false } = {}): string {
  const { amount, value, simulate } = request as Record<string, unknown>;
  if (simulate !== undefined)
    throw new TypeError("a request has no `simulate`: use simulateTransfer or simulateContract");
  for (const [name, given] of Object.entries({ amount, value })) {
    if (given !== undefined && typeof given !== "string") {
      throw new TypeError(`${name} must be a string in whole coins or tokens, such as "0.1"`);
    }
  }
  return JSON.stringify({ ...withServerNames(request), simulate: dryRun || undefined }, exactly);
}

function withServerNames({ address, args, action, requires, ...rest }: Fields): object {
  return {
    contractAddress: address,
    functionArgs: args,
    action: action && withServerNames(action),
    requires: requires?.map(withServerNames),
    ...rest,
  };
}

function exactly(_name: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isSafeInteger(value)) {
    throw new TypeError(`${value} may have been rounded: pass a bigint or a string`);
  }
  return typeof value === "bigint" ? value.toString() : value;
}

export function checkedKey(key: string): string {
  if (typeof key !== "string" || key.length > MAX_KEY_LENGTH || !isHeaderText(key)) {
    throw new TypeError(`idempotencyKey must name the work in 1 to ${MAX_KEY_LENGTH} printable ASCII characters`);
  }
  return key.trim();
}

export function isHeaderText(text: string): boolean {
  return /^[ -~]+$/.test(text.trim());
}
