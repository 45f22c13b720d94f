// The browser's side of incidents.rs: what support people and operators do when something has gone wrong.

const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { decide, decision, given, offered, run, signedIn, state, writeNote } = require("./browser.cjs");

async function api(path, body, headers) {
  const request = { method: "POST", body: JSON.stringify(body), headers: { authorization: `Bearer ${given.admin}`, ...headers } };
  const reply = await fetch(given.url + path, request);
  assert.ok(reply.ok, await reply.text());
}

async function shows(page, selector, pattern) {
  assert.match(await page.locator(selector).innerText(), pattern);
}

async function search(page, text) {
  await page.goto("/executions");
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
  await page.waitForURL(/search=/);
  return page.locator("#found tbody tr").allInnerTexts();
}

const rowIds = (page) => page.locator("#found tbody tr").evaluateAll((rows) => rows.map((row) => row.id));
const submit = (page, title) => page.getByRole("button", { name: title, exact: true }).click();

// Ann and Bob have a key each, and may be on different instances.
async function twoOperators(browser, path) {
  const pages = [await signedIn(browser), await signedIn(browser, { baseURL: given.otherUrl }, given.otherKey)];
  await Promise.all(pages.map((page) => page.goto(path)));
  return pages;
}

run({
  async aWorkbookIsPaid(browser) {
    const [clerk, approver] = [await signedIn(browser, {}, given.clerk), await signedIn(browser)];
    const upload = async (file) => {
      await clerk.getByRole("link", { name: "Batches" }).click();
      await clerk.locator("input[name=sheet]").setInputFiles(file);
      await clerk.locator("#upload input[name=batch]").fill("January payroll");
      await submit(clerk, "Preview");
      await clerk.waitForURL(/preview/);
    };
    await upload(given.faulty);
    await shows(clerk, "#refusal", /Line 5: cell C5 is a formula with no stored value/);
    await upload(given.file);
    await shows(clerk, "#rows", /Zoë[^]*New[^]*12.5 USDC[^]*<b>Bo<\/b>[^]*8 USDC/);
    await shows(clerk, "#summary", /USDC[^]*21.5/);
    await submit(clerk, "Submit 3 new rows for approval");
    await state(clerk, "Awaits approval");
    assert.equal(await clerk.locator(".decision").count(), 0);

    await approver.reload();
    await approver.locator("#approvals").getByRole("link", { name: "january payroll", exact: true }).click();
    await shows(approver, "#summary", /Asked for by\s+Clerk/);
    await decide(approver, "Approve", "It matches the ledger");
    await Promise.all([clerk, approver].map((page) => state(page, "Paid")));
    const [download] = await Promise.all([clerk.waitForEvent("download"), clerk.getByRole("link", { name: "Download" }).click()]);
    const results = readFileSync(await download.path(), "utf8");
    assert.match(results, /"Name"\n4,.*12.5,.*"paid",.*"Zoë"\n5,.*"<b>Bo<\/b>"\n6,.*"'@Cy"\n$/);

    await upload(given.file);
    await shows(clerk, "#nothing-new", /nothing to pay/);
    assert.equal(await clerk.locator("main button").count(), 0);
  },

  async retriedWorkIsOneStory(browser) {
    const page = await signedIn(browser);
    const rows = await search(page, "invoice-7");
    assert.equal(rows.length, 2);
    assert.match(rows[0], /Retry invoice-7[^]*Confirmed/);
    assert.match(rows[1], /Paid, by its retry/);
    await page.locator("#found tbody tr a").last().click();
    await state(page, "Paid, by its retry");
    await shows(page, "#standing", /^The work was done, by its retry/);
  },

  async searchByReferenceAndBatch(browser) {
    const page = await signedIn(browser);
    for (const [text, count] of [["Rent for Zoë", 1], ["rent", 2], ["or zo", 1], ["January Payroll", 3], ["ary pay", 3], ["100%", 0]]) {
      assert.equal((await search(page, text)).length, count, text);
    }
  },

  async totalsOfABatchAndAPeriod(browser) {
    const page = await signedIn(browser);
    for (const fields of [{ Batch: "January Payroll" }, { "First day": given.yesterday, "Last day": given.tomorrow }]) {
      await page.goto("/executions");
      await page.getByText("Batch, period and more").click();
      for (const [label, value] of Object.entries(fields)) await page.getByLabel(label, { exact: true }).fill(value);
      await submit(page, "Search");
      await shows(page, "#totals", /3 executions[^]*Paid\s+local\s+1\s+20 USDC[^]*Paid\s+local\s+1\s+0.5 ETH[^]*Failed\s+local\s+1\s+7 USDC[^]*Fees/);
    }
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Export" }).click()]);
    assert.equal(readFileSync(await download.path(), "utf8"), given.exported);
  },

  async theListHoldsStill(browser) {
    const page = await signedIn(browser);
    await page.goto("/executions");
    const first = await rowIds(page);
    await page.locator("#older").focus();
    for (let index = 0; index < 3; index++) {
      await api("/api/execute/transfer", given.transfer, { "idempotency-key": `late-${index}`, prefer: "respond-async" });
    }
    await page.getByRole("link", { name: "Show 3 new" }).waitFor();
    assert.deepEqual(await rowIds(page), first);
    assert.equal(await page.getByRole("link", { name: "Older" }).count(), 1);
    await page.keyboard.press("Enter");
    await page.waitForURL(/cursor=/);
    await page.locator("#first").waitFor();
    assert.equal(new Set([...first, ...(await rowIds(page))]).size, 55);
    await page.goBack();
    await page.locator("#older").waitFor();
    assert.deepEqual(await rowIds(page), first);
    await page.getByRole("link", { name: "Show 3 new" }).click();
    await page.locator("#newer").waitFor({ state: "detached" });
    await page.locator("#older").waitFor();
    assert.deepEqual((await rowIds(page)).slice(3), first.slice(0, -3));
  },

  async afterARestore(browser) {
    const page = await signedIn(browser);
    await shows(page, "#wallets", /likely its payments, so do not dismiss them/);
    await page.locator("#uncertain tbody a").click();
    await shows(page, "#doubt", new RegExp(`${given.hash}[^]*did the same action[^]*If a transaction in the evidence`));
    await decide(page, "Resolve as not executed", "It looks unsent");
    await page.getByRole("heading", { name: "The evidence says otherwise" }).waitFor();
    await page.getByRole("link", { name: "Go back" }).click();
    await decide(page, "Resolve as executed", "That transaction paid it");
    await state(page, "Resolved: executed");
  },

  async clearTenAtOnce(browser) {
    const page = await signedIn(browser);
    const list = page.locator("#uncertain");
    await list.getByText("Decide on the selected").click();
    await list.getByRole("button", { name: "Select all" }).click();
    await list.getByLabel("Decision").selectOption("Resolve as not executed");
    await list.locator("textarea").fill("Our script took these nonces");
    await submit(page, "Decide");
    await page.getByRole("heading", { name: "10 of 10 done" }).waitFor();
    await page.getByRole("link", { name: "Go back" }).click();
    await page.locator("#unpaid").waitFor();
    assert.equal(await page.locator("#unpaid tbody tr", { hasText: /Resolved: not executed[^]*Retry it to pay it/ }).count(), 10);
  },

  async aRaiseAfterACancel(browser) {
    const [ann, bob] = await twoOperators(browser, `/executions/${given.id}`);
    await decision(bob, "Raise the fee cap").locator("summary").click();
    await decision(bob, "Raise the fee cap").locator("textarea").fill("It is due today");
    await decide(ann, "Cancel", "Wrong recipient");
    await bob.locator("#timeline", { hasText: "Wrong recipient" }).waitFor();
    await submit(bob, "Raise the fee cap");
    await shows(bob, "#refusal", /Nothing was done[^]*Ann cancelled it[^]*Wrong recipient[^]*It is due today/);
  },

  async anUnpauseAfterAPause(browser) {
    await api("/api/wallets/main/pause", { note: "A drill" });
    const [ann, bob] = await twoOperators(browser, "/wallets");
    await writeNote(bob, "Unpause", "The drill is over");
    await decide(ann, "Unpause", "Done");
    await decide(ann, "Pause", "The key may be stolen");
    await bob.getByText("The key may be stolen").waitFor();
    await submit(bob, "Unpause");
    await shows(bob, "#refusal", /Nothing was done[^]*Ann paused it: The key may be stolen/);

    // A second reason for a pause that stands counts too.
    await bob.goto("/wallets");
    await writeNote(bob, "Unpause", "The key is safe");
    await api("/api/wallets/main/pause", { note: "An audit" });
    await submit(bob, "Unpause");
    await shows(bob, "#refusal", /Nothing was done[^]*An audit/);
  },

  async theSecondIsToldWhoWasFirst(browser) {
    const [ann, bob] = await twoOperators(browser, `/executions/${given.id}`);
    for (const [title, did] of [["Resolve as not executed", "resolved"], ["Close", "closed"]]) {
      await writeNote(bob, title, "I will refund it");
      await decide(ann, title, "Refunded by wire");
      await ann.locator("#timeline", { hasText: new RegExp(did, "i") }).waitFor();
      await submit(bob, title);
      await shows(bob, "#refusal", new RegExp(`Someone else was first: Ann ${did} it[^]*Refunded by wire`));
      await bob.goto(`/executions/${given.id}`);
    }
  },

  async attentionLists(browser) {
    const page = await signedIn(browser);
    await page.getByRole("heading", { name: "Needs attention" }).waitFor();
    for (const [selector, pattern] of given.expected) await shows(page, selector, new RegExp(pattern, "s"));
  },

  async theFeeForm(browser) {
    const page = await signedIn(browser);
    await page.goto(`/executions/${given.id}`);
    const form = decision(page, "Raise the fee cap");
    await form.locator("summary").click();
    await shows(page, "#fee-figures", new RegExp(given.figures, "s"));
  },

  async aRefusalKeepsTheNote(browser) {
    const page = await signedIn(browser);
    await page.goto(`/executions/${given.id}`);
    const form = decision(page, "Raise the fee cap");
    await form.locator("summary").click();
    await form.locator("textarea").fill("It is due today");
    for (const [cap, words] of [["plenty", /^The new fee cap /], ["1", /the new fee cap must be above the chain's configured fee cap of 500 gwei/]]) {
      await form.getByLabel("New fee cap").fill(cap);
      await Promise.all([page.waitForEvent("load"), submit(page, "Raise the fee cap")]);
      await shows(page, "#refusal", words);
      assert.equal(await form.locator("textarea").inputValue(), "It is due today");
      assert.equal(await form.getByLabel("New fee cap").inputValue(), cap);
    }
    await form.getByLabel("New fee cap").fill("2000");
    await submit(page, "Raise the fee cap");
    await state(page, "Confirmed");
  },

  async outsideTransactionsInWords(browser) {
    const page = await signedIn(browser);
    await page.goto("/wallets");
    await shows(page, "main", new RegExp(`No mark\\s+Nonce 0 sends 25 USDC to ${given.to}[^]*Pending\\s+Nonce 1 sends 40 USDC to ${given.to}`));
    await page.goto(`/executions/${given.id}`);
    await shows(page, "#doubt", new RegExp(`sends 25 USDC to ${given.to}`));
  },

  async evidenceAfterAReorg(browser) {
    const page = await signedIn(browser);
    await page.goto(`/executions/${given.id}`);
    await shows(page, "#doubt", /A reorg has removed block \d+, and with it the other transaction/);
    assert.doesNotMatch(await page.locator("#doubt").innerText(), /spent the slot/);
    assert.deepEqual(await offered(page), ["Cancel", "Resume"]);
  },

  async everyAddressIsAPage(browser) {
    const page = await signedIn(browser);
    const calm = "Nothing needs attention";
    const pages = { "/sign-in": calm, "/executions/": "Executions", "/wallets/": "Wallets", "/?span=week": calm, "/?span=ages": calm, "/nowhere": "Not found" };
    for (const [path, heading] of Object.entries(pages)) {
      await page.goto(path);
      assert.equal(await page.locator("h1").innerText(), heading, path);
    }
    await page.goto("/executions?since=yesterday");
    await shows(page, "#refusal", /^The first day must be a date/);
  },

  async theChartCoversADay(browser) {
    const page = await signedIn(browser);
    await shows(page, "#activity figure:first-child figcaption", /^1\s*accepted\s*1\s*confirmed/);
    await page.getByRole("link", { name: "30 days" }).focus();
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await shows(page, "#figures tbody", /^[-\d]+ [:\d]+\s+1\s/);
  },

  async aBatchIsCancelledKnowingly(browser) {
    const page = await signedIn(browser);
    await page.goto("/wallets");
    await page.getByRole("link", { name: "Coins and pending deposits" }).click();
    await shows(page, "#coins", /pending deposit\s+0\s+0.25 BTC[^]*in use/);
    await page.goto(`/executions/${given.id}`);
    await decision(page, "Cancel the whole batch").locator("summary").click();
    assert.equal(await page.locator("#taken-along li").count(), 20);
  },
});
