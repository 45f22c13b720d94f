// The browser's side of console.rs.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");
const { decide, decision, given, offered, open, run, signIn, signedIn, state, tellNode, writeNote } = require("./browser.cjs");

async function pausesWhileHidden(page) {
  await page.clock.install();
  await page.reload();
  await page.evaluate(() => {
    Object.defineProperty(document, "hidden", { value: true, configurable: true });
    window.fetches = 0;
    window.fetch = () => Promise.reject(new Error(`fetch ${++window.fetches} fails`));
  });
  await page.clock.runFor(60000);
  assert.equal(await page.evaluate(() => window.fetches), 0);
  await page.evaluate(() => {
    delete document.hidden;
    document.dispatchEvent(new Event("visibilitychange"));
  });
  await page.getByText("may be out of date").waitFor();
}

const scenarios = {
  async resolveAndRetry(browser) {
    const page = await open(browser, { viewport: { width: 390, height: 500 } });
    await page.goto("/");
    await signIn(page, "kh_not_a_key");
    await page.getByText("unknown, expired or revoked").waitFor();
    const complaints = [];
    page.on("console", (message) => complaints.push(message.text()));
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("request", (request) => request.url().startsWith(given.url) || complaints.push(request.url()));
    await signIn(page, given.key);

    await page.locator("#uncertain").getByRole("link", { name: "0.001 ETH" }).click();
    await state(page, "Uncertain");
    assert.match(await page.locator("#doubt").innerText(), /which is not ours[^]*likely unrelated[^]*likely means/);
    assert.match(await page.locator("#timeline").innerText(), /Attempt 1 signed[^]* gwei[^]*the pool is closed today/);
    assert.deepEqual(await offered(page), ["Resolve as executed", "Resolve as not executed"]);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);

    await decide(page, "Resolve as not executed", "It paid someone else");
    await state(page, "Resolved: not executed");
    assert.deepEqual(await offered(page), ["Retry", "Close"]);

    await tellNode("evm_setAutomine", false);
    await decide(page, "Retry", "Still owed");
    await state(page, "Sent");
    assert.ok(!page.url().includes(given.id));

    // The outcome arrives by itself, and under a note that is being written.
    await writeNote(page, "Cancel", "half a tho");
    const place = () => page.evaluate(() => document.activeElement.getBoundingClientRect().top);
    const before = await place();
    await tellNode("evm_mine");
    await state(page, "Confirmed");
    assert.ok(Math.abs((await place()) - before) <= 1);
    await page.keyboard.type("ught");
    assert.equal(await page.locator(".outdated :focus").inputValue(), "half a thought");
    assert.deepEqual(complaints, []);

    await page.goto(`/executions/${given.id}`);
    assert.match(await page.locator("#timeline").innerText(), /Retried[^]*By the operator: Still owed/);

    // The transaction that took its nonce needs attention until someone owns up to it.
    await page.goto("/wallets");
    const dismissal = decision(page, "Dismiss");
    await dismissal.locator("summary").click();
    await dismissal.getByRole("checkbox", { name: /sends 1 ETH/ }).check();
    await dismissal.locator("textarea").fill("It was our own script");
    await page.getByRole("button", { name: "Dismiss" }).click();
    await page.getByText("No mark", { exact: true }).waitFor({ state: "detached" });
    await page.goto("/");
    await page.getByRole("heading", { name: "Nothing needs attention" }).waitFor();
    await pausesWhileHidden(page);

    await page.getByRole("button", { name: "Sign out" }).click();
    await page.getByLabel("API key").waitFor();
    assert.deepEqual(await page.context().cookies(), []);
  },

  async approve(browser) {
    const page = await signedIn(browser);
    await page.locator("#approvals").getByRole("link", { name: "15 TEST" }).click();
    await state(page, "Awaits approval");
    const shown = await page.locator("#approval").innerText();
    for (const part of ["agent", given.recipient, "The last was 15 TEST", "transfer(address,uint256)", "15000000", "It passed at block"]) {
      assert.ok(shown.includes(part), `${part} is not in: ${shown}`);
    }
    assert.deepEqual(await offered(page), ["Cancel", "Approve", "Reject"]);
    await decide(page, "Approve", "It matches the order");
    await state(page, "Confirmed");
  },

  async hostileText(browser) {
    const page = await signedIn(browser, { javaScriptEnabled: false });
    const spelledOut = given.hostile.replace("\u202e", "\\u{202e}");
    const staysText = async () => {
      const text = await page.locator("main").textContent();
      assert.ok(text.includes(spelledOut), `${page.url()} shows: ${text}`);
      assert.ok(!(await page.content()).includes("\u202e"));
      assert.equal(await page.locator("main :is(img, script, b), nav ~ form :is(img, script)").count(), 0);
    };
    await page.getByRole("link", { name: "Executions" }).click();
    await page.getByRole("searchbox").fill("<b>key</b>");
    await page.keyboard.press("Enter");
    await page.waitForURL(/search=/);
    await staysText();
    const reflected = `/executions?wallet=${encodeURIComponent(given.hostile)}`;
    for (const path of [`/executions/${given.id}`, "/keys", reflected]) {
      await page.goto(path);
      await staysText();
    }
    await page.goto("/wallets");
    await decide(page, "Pause", given.hostile);
    await decision(page, "Unpause").waitFor();
    await staysText();
  },

  async otherPort(browser) {
    const page = await signedIn(browser);
    const fields = Object.entries({ wallet: "main", chain: "local", paused: "true", note: "from next door" });
    const inputs = fields.map(([name, value]) => `<input name="${name}" value="${value}">`).join("");
    const html = `<iframe src="${given.url}/wallets"></iframe>
      <form method="post" action="${given.url}/wallets">${inputs}<button>Go</button></form>`;
    const neighbour = http.createServer((_, response) => response.setHeader("content-type", "text/html").end(html));
    await once(neighbour.listen(0, "127.0.0.1").unref(), "listening");

    await page.goto(`http://127.0.0.1:${neighbour.address().port}/`);
    assert.equal(await page.frames()[1].locator("#main").count(), 0);
    const posted = page.waitForResponse((response) => response.request().method() === "POST");
    await page.getByRole("button").click();
    assert.equal((await posted).status(), 403);
    await page.getByText("not sent from the console's own page").waitFor();
  },
};

run(scenarios);
