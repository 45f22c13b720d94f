// Plays the server's part in cases.json, and judges a client by it. It prints its URL, and ends when its input closes.
//
//   GET  /cases/CLIENT   the calls to make, each with a `host` of its own
//   POST HOST/outcome    takes what the call gave, and answers with a list of all that was wrong
//
// In cases.json, a call's `request` and a step's `reply` are written in place, or name one from the top of the file.
// A step has the request to `expect` and its `reply`. It may also have the `prefer` header to expect, `notBeforeMs`
// for the least pause since the request before, and `mayRepeat` if it is the last. Only the fields that an `outcome`
// states are compared. A case with `clients` is for those alone.

import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { isDeepStrictEqual } from "node:util";

const { apiKey, requests, replies, cases } = JSON.parse(readFileSync(new URL("cases.json", import.meta.url), "utf8"));
const named = (table, value) => (typeof value === "string" ? table[value] : value);
const runs = cases.map((each) => ({
  ...each,
  call: { ...each.call, request: named(requests, each.call.request) },
  seen: 0,
  faults: [],
}));

function compare(run, what, actual, expected) {
  if (!isDeepStrictEqual(actual, expected)) {
    run.faults.push(`${run.name}: ${what} is ${JSON.stringify(actual)}, not ${JSON.stringify(expected)}`);
  }
}

/** The API takes these fields bare or inside a string. */
function unwrapJson(name, value) {
  return ["abi", "functionArgs"].includes(name) && typeof value === "string" ? JSON.parse(value) : value;
}

function checkRequest(run, step, { method, headers }, url, body) {
  const check = (what, actual, expected) => compare(run, `${what} of request ${run.seen}`, actual, expected);
  const [expectedMethod, expectedTarget] = step.expect.split(" ");
  const expectedUrl = new URL(expectedTarget, url);
  check("the route", [method, url.pathname], [expectedMethod, expectedUrl.pathname]);
  check("the query", Object.fromEntries(url.searchParams), Object.fromEntries(expectedUrl.searchParams));
  check("the credential", headers.authorization, `Bearer ${apiKey}`);
  if (step.prefer) check("the preference", headers.prefer, step.prefer);
  if (step.notBeforeMs) check("the patience", performance.now() - run.lastSeenAt >= step.notBeforeMs, true);
  run.lastSeenAt = performance.now();
  if (method !== "POST") return;
  const { key, request } = run.call;
  check("the key", headers["idempotency-key"], key);
  check("the body", JSON.parse(body, unwrapJson), key ? request : { ...request, simulate: true });
  check("the text", body, (run.firstBody ??= body));
}

function play({ connection, status, headers, body, text = JSON.stringify(body) }, response) {
  if (connection === "silent") return;
  if (connection === "closed") return response.destroy();
  response.writeHead(status, { ...headers, "content-length": Buffer.byteLength(text), connection: "close" });
  if (connection === "cut") response.write(text.slice(0, -1), () => response.destroy());
  else response.end(text);
}

function judge(run, outcome) {
  for (const [field, expected] of Object.entries(run.outcome)) compare(run, field, outcome[field], expected);
  const mayHaveRepeated = run.steps.at(-1)?.mayRepeat && run.seen > run.steps.length;
  if (!mayHaveRepeated) compare(run, "the number of requests", run.seen, run.steps.length);
  return run.faults;
}

function answer(request, body) {
  const [, first, rest] = request.url.match(/^\/([^/]+)(.*)$/);
  if (first === "cases") {
    const calls = runs.map(({ call }, index) => ({ ...call, apiKey, host: `${origin()}/${index}` }));
    return { status: 200, body: calls.filter((_, index) => runs[index].clients?.includes(rest.slice(1)) ?? true) };
  }
  const run = runs[first];
  if (rest === "/outcome") return { status: 200, body: judge(run, JSON.parse(body)) };
  const last = run.steps.at(-1);
  const step = run.steps[run.seen++] ?? (last?.mayRepeat ? last : undefined);
  // No client repeats this status, so a wrong one ends at once.
  if (!step) return { status: 418, text: "" };
  checkRequest(run, step, request, new URL(rest, origin()), body);
  return named(replies, step.reply);
}

const server = createServer((request, response) => {
  text(request).then(
    (body) => play(answer(request, body), response),
    () => response.destroy(),
  );
});
const origin = () => `http://127.0.0.1:${server.address().port}`;
server.listen(Number(process.env.SENDONCE_CASES_PORT ?? 0), "127.0.0.1", () => console.log(origin()));
process.stdin.on("end", () => process.exit()).resume();
