// What the top of the dashboard says when something is wrong. `tests/e2e/console/health.rs` runs it, and acts on each
// line that it prints.

const assert = require("node:assert/strict");
const { fits, region, run } = require("./page.cjs");

run({
  async reasons(page, errors) {
    const health = region(page, "Health");
    await health.getByText("No pools yet").waitFor();
    await fits(page, "no-pools");
    console.log("awaits pools");

    await health.getByText("No pool will run 3 queued jobs").waitFor({ state: "attached" });
    await health.getByText(/^\d more$/).click();
    for (const reason of ["InvalidPool", "PoolConflict", "PoolDrained", "ImagePullFailed", "NoMatchingPool"]) {
      await health.getByText(reason, { exact: true }).waitFor();
    }
    await health.getByText("0 running · 5 waiting").waitFor();
    await page.locator("#jobs").getByText("AwaitingApproval").waitFor();
    await fits(page, "reasons");

    // The console's real answer, with its first pool copied. The one with a problem sorts last by name.
    await page.route(/api\/activity/, async (route) => {
      const json = await (await route.fetch()).json();
      const well = { ...json.pools[0], reason: "Ready", level: "good" };
      json.pools = [...Array.from({ length: 199 }, (_, index) => ({ ...well, pool: `a-${index}` })), json.pools[0]];
      await route.fulfill({ json });
    });
    const [cards, all] = [page.locator("#pools .card"), page.getByRole("link", { name: "Show all 200 pools" })];
    await all.waitFor();
    assert.equal(await cards.count(), 8);
    await cards.first().getByText("InvalidPool").waitFor();
    await fits(page, "many-pools");
    await all.click();
    await cards.nth(199).waitFor();
    await page.unrouteAll({ behavior: "wait" });
    assert.deepEqual(errors, []);
  },

  async webhooks(page, errors) {
    const health = region(page, "Health");
    await health.getByText("webhook deliveries are being lost").waitFor();
    await health.getByText("recent deliveries at GitHub").waitFor();
    console.log("has seen the warning");

    await health.getByText("No webhook delivery has been missed since").waitFor();
    await health.getByText("All is well").waitFor();
    assert.deepEqual(errors, []);
  },

  async pause(page) {
    const link = page.locator("#link");
    await page.locator("#repairs li").first().waitFor();
    await page.locator("#chart svg").waitFor();
    // A repair outlasts the leader's term only once it has been copied with a sample of the chart.
    for (let sample = 0; sample < 2; sample++) await page.waitForResponse(/api\/history/);
    console.log("awaits a pause");

    await link.getByText(/^Stale: \ds old$/).waitFor();
    await link.getByText(/^Stale: [2-5]\ds old$/).waitFor();
    console.log("awaits the pause's end");

    await link.getByText("Live").waitFor();
    await page.reload();
    await page.waitForFunction(() => document.querySelector("#chart .line.waiting")?.getAttribute("d")?.match(/M.+M/));
    await page.locator("#repairs li").first().waitFor();
  },
});
