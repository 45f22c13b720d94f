// What the browser's scenarios share. Each file of them is run as `node FILE SCENARIO JSON`.

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const given = JSON.parse(process.argv[3]);
const PATIENCE_MS = 90000;

async function tellNode(method, ...params) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  const reply = await fetch(given.node, { method: "POST", headers: { "content-type": "application/json" }, body });
  assert.equal((await reply.json()).error, undefined);
}

async function open(browser, options) {
  const context = await browser.newContext({ baseURL: given.url, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  return context.newPage();
}

async function signIn(page, key) {
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
}

async function signedIn(browser, options, key = given.key) {
  const page = await open(browser, options);
  await page.goto("/");
  await signIn(page, key);
  await page.getByRole("button", { name: "Sign out" }).waitFor();
  return page;
}

const offered = (page) => page.locator("#decisions .decision summary strong").allTextContents();
const state = (page, name) => page.locator("h1 .badge", { hasText: new RegExp(`^${name}$`) }).waitFor();
const decision = (page, title) => page.locator(".decision", { has: page.getByText(title, { exact: true }) });

// By keyboard alone.
async function writeNote(page, title, note) {
  await decision(page, title).locator("summary").focus();
  await page.keyboard.press("Enter");
  await page.keyboard.press("Tab");
  await page.keyboard.type(note);
}

async function decide(page, title, note) {
  await writeNote(page, title, note);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
}

function run(scenarios) {
  const main = async () => {
    const browser = await chromium.launch({ executablePath: given.chromium });
    try {
      await scenarios[process.argv[2]](browser);
    } finally {
      await browser.close();
    }
  };
  main().catch((error) => {
    console.error(error);
    process.exitCode = 1;
  });
}

module.exports = { decide, decision, given, offered, open, run, signIn, signedIn, state, tellNode, writeNote };
