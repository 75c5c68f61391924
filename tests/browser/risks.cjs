// A pool's risks and its refused jobs on the dashboard. `tests/e2e/console/risks.rs` runs it.

const assert = require("node:assert/strict");
const { launch } = require("./chromium.cjs");

/** @param {import("playwright-core").Page} page */
async function look(page) {
  page.setDefaultTimeout(60_000);
  await page.goto(process.argv[3]);
  const card = page.locator("#pools li");
  await card.getByText("CacheWithheld").waitFor();
  await card.getByText("Risk ForkPullRequests, not accepted").click();
  await page.waitForResponse(/api\/activity/);
  await page.waitForResponse(/api\/activity/);
  assert.ok(await card.getByText("add ForkPullRequests to spec.acceptRisks").isVisible(), "an update leaves it open");
  const refused = page.getByRole("region", { name: "Refused jobs" });
  assert.equal(await refused.count(), 0);
  console.log("awaits a refused job");

  await refused.getByText('the ref "<img src=x>"').waitFor();
  assert.equal(await page.locator("main img").count(), 0, "a reason is not markup");
  await refused.getByRole("link", { name: "compile" }).click();
  await page.getByRole("region", { name: "Answer" }).getByText("change the pool's spec.allow").waitFor();
}

launch().then((browser) =>
  browser
    .newPage()
    .then(look)
    .finally(() => browser.close()),
);
