// Uses the dashboard as a person would. `tests/e2e/console/browser.rs` runs it, and acts on each line that it prints.

const assert = require("node:assert/strict");
const { ask, fits, region, run } = require("./page.cjs");

run({
  async live(page, errors) {
    await page.getByText("No job is waiting.").waitFor();
    await page.getByRole("link", { name: "linux" }).waitFor();
    assert.equal(await page.getByRole("region", { name: "Faults" }).count(), 0, "only the demo has faults");
    console.log("awaits jobs");

    const waiting = page.locator("#jobs tr", { hasText: "PoolFull" });
    await waiting.getByText("<img src=x onerror=alert(1)>").waitFor();
    await page.locator("#runners tr", { hasText: "busy" }).getByText("compile").waitFor();
    assert.ok((await waiting.innerText()).length < 500, "a long name is cut");
    assert.equal(await page.locator("main img").count(), 0, "a name is not markup");

    // Use only the keyboard. Focus must survive the page's live updates.
    const job = waiting.getByRole("link");
    await job.focus();
    await page.waitForResponse(/api\/activity/);
    await page.waitForResponse(/api\/activity/);
    await page.keyboard.press("Enter");
    const answer = region(page, "Answer");
    await answer.getByText("is full, with 1 busy").waitFor();
    const url = (await answer.getByRole("heading").getByRole("link").getAttribute("href")) ?? "";
    await page.keyboard.press("Escape");
    await answer.waitFor({ state: "detached" });
    await job.and(page.locator(":focus")).waitFor();

    await ask(page, url);
    await answer.getByText("maxRunners 1").waitFor();
    await page.locator("#chart svg").waitFor();
    await page.locator("#chart").press("ArrowLeft");
    await page.locator("#legend b").first().waitFor();

    await page.locator("#chart").blur();
    await page.locator("#legend b").first().waitFor({ state: "detached" });
    await page.locator("#chart").tap();
    await page.locator("#legend b").first().waitFor();

    await fits(page, "answer");
    await page.setViewportSize({ width: 80, height: 800 });
    await page.locator("#chart svg[viewBox^='0 0 200 ']").waitFor({ state: "attached" });
    await page.setViewportSize({ width: 1280, height: 800 });
    await page.getByRole("searchbox").fill("no such job");
    await page.getByText("No runner matches.").waitFor();
    assert.deepEqual(errors, []);

    // From here on, the browser logs failed requests as errors, so `errors` is not checked again.
    await ask(page, "https://github.com/acme/shop/pull/7");
    await answer.getByText("is not the URL of a job").waitFor();
    console.log("awaits the controller's end");
    await page.getByRole("alert").getByText("The controller does not answer").waitFor();
  },

  async saturated(page, errors) {
    const card = page.locator("#pools li");
    await card.getByText("0+?").waitFor();
    await region(page, "Health").getByText("the number of queued jobs is unknown").waitFor();
    await page.getByText("No waiting job is known").waitFor();
    await page.getByText("1 running · at least 0 waiting").waitFor();
    console.log("awaits the pool's deletion");

    await card.getByText("Deleted", { exact: true }).waitFor();
    await page.getByText("1 deleted · 1 running · 0 waiting").waitFor();
    assert.deepEqual(errors, []);
  },

  async rollout(page, errors) {
    const card = page.locator("#pools li");
    await card.getByText("linux").waitFor();
    assert.equal(await card.getByRole("table").count(), 0, "one revision needs no table");
    console.log("awaits an edit");

    await card.getByText("and gets 10% of new runners").waitFor();
    for (const name of ["Role new current", "Image v2 v1", "Share 10% 90%", "Jobs succeeded 0 1", "Jobs failed 0 1 (50%)"]) {
      await card.getByRole("row", { name, exact: true }).waitFor();
    }
    await fits(page, "rollout");
    assert.deepEqual(errors, []);
  },

  async quota(page, errors) {
    await page.getByRole("row", { name: /\/small requests.memory 2Gi of 2.5Gi linux 2Gi linux$/ }).waitFor();
    await page.locator("#jobs").getByText("WaitingForCapacity").waitFor();
    await fits(page, "quota");
    assert.deepEqual(errors, []);
  },

  async views(page, errors) {
    const [jobs, answer, filter] = [page.locator("#jobs tbody tr"), region(page, "Answer"), page.getByRole("searchbox")];
    const long = jobs.getByRole("link", { name: /shard 7\)$/ });
    await long.waitFor();
    assert.ok(await long.evaluate((link) => link.scrollWidth <= link.clientWidth), "the end of a matrix's name shows");
    const url = new URLSearchParams((await long.getAttribute("href"))?.slice(1)).get("job") ?? "";
    /** @type {[string, number][]} */
    const filters = [[url, 1], [url.split("/").at(-1) ?? "", 1], ["CI", 3], ["arm", 1], ["poolfull", 3], ["nothing", 0]];
    for (const [typed, rows] of filters) {
      const answered = page.waitForResponse((response) => new URL(response.url()).searchParams.get("search") === typed);
      await filter.fill(typed);
      assert.equal((await (await answered).json()).jobs.total, rows, typed);
      await page.waitForFunction((rows) => document.querySelectorAll("#jobs tbody tr").length === rows, rows);
    }

    await filter.fill("shard");
    await long.waitFor();
    await page.locator("#pools").getByRole("link", { name: "linux" }).click();
    await long.click();
    await answer.getByText("PoolFull").waitFor();
    await page.reload();
    await answer.getByText("PoolFull").waitFor();
    await page.getByText("Showing only linux").waitFor();
    assert.equal(await filter.inputValue(), "shard");
    await page.goBack();
    await answer.waitFor({ state: "detached" });
    await page.getByText("Showing only linux").waitFor();
    await page.goForward();
    await answer.getByText("PoolFull").waitFor();
    await long.focus();
    console.log("awaits the jobs' end");

    await answer.getByText("Failed", { exact: true }).and(page.locator(".bad")).waitFor();
    await page.locator("#jobs:focus-within").waitFor();
    await answer.getByText("Ran for").waitFor();
    assert.match(await answer.locator("time").first().innerText(), /^[A-Z][a-z]{2} \d/, "a timeline has dates");

    await page.getByRole("link", { name: "Finished jobs" }).click();
    // Only a list with no filter refreshes itself, and history may not have the conclusion yet.
    await filter.fill("");
    await region(page, "Finished jobs").getByRole("row", { name: /shard 7\).* Failed linux/ }).waitFor();
    await page.goto(new URL(new URL(url).pathname, page.url()).href);
    await answer.getByText("Failed", { exact: true }).waitFor();
    await fits(page, "job");
    assert.deepEqual(errors, []);
  },

  async history(page, errors) {
    await page.getByRole("link", { name: "Waits and cost" }).click();
    for (const [period, bars] of Object.entries({ Day: 24, Month: 30, Week: 7 })) {
      await page.getByRole("link", { name: period, exact: true }).click();
      await page.waitForFunction((bars) => document.querySelectorAll("[aria-label=Cost] rect").length === bars, bars);
      await region(page, "Waits").locator("rect:not([height='0'])").first().waitFor();
    }
    const repository = region(page, "Cost by repository").getByRole("link").first();
    const name = await repository.innerText();
    await fits(page, "trends");
    await repository.click();
    const finished = region(page, "Finished jobs");
    await finished.getByRole("link", { name: "Older" }).click();
    await finished.getByRole("link", { name: "Newest" }).waitFor();
    assert.equal(await finished.locator("tbody tr", { hasNotText: name }).count(), 0);
    await fits(page, "finished");
    await finished.locator("tbody a").first().click();
    await region(page, "Answer").getByText("Cost", { exact: true }).waitFor();
    await fits(page, "finished-job");
    assert.deepEqual(errors, []);
  },

  async demo(page, errors) {
    await page.getByRole("button", { name: "runner crashes", pressed: false }).click();
    await page.locator("#repairs").getByText("exited with code 1").first().waitFor();
    const failed = page.locator("#pools details", { hasText: "Failed start" }).first();
    await failed.locator("summary").click();
    await failed.locator("pre").getByText("the demo made this runner crash").waitFor();
    // The demo's runners print no markup, so it is added on the way.
    await page.route(/api\/activity/, async (route) => {
      const json = await (await route.fetch()).json();
      for (const { failedStart } of json.pools) failedStart?.lines.push("<img src=x> is missing");
      await route.fulfill({ json });
    });
    await page.locator("#pools details[open] pre").getByText("<img src=x> is missing").waitFor();
    assert.equal(await page.locator("main img").count(), 0, "output is not markup");
    await page.unrouteAll({ behavior: "wait" });
    await page.getByRole("button", { name: "runner crashes", pressed: true }).click();
    await page.getByRole("button", { name: "runner crashes", pressed: false }).waitFor();

    for (let reading = 0; reading < 8; reading++) {
      await page.waitForResponse(/api\/activity/);
      const [headline, busy, waiting] = await page.evaluate(() => [
        document.querySelector("#health .aside")?.textContent,
        document.querySelectorAll("#runners .busy").length,
        document.querySelectorAll("#jobs tbody tr").length,
      ]);
      assert.equal(headline, `${busy} running · ${waiting} waiting`);
    }
    await page.getByRole("button", { name: "wait 15 s for a node" }).click();
    await region(page, "Health").getByText("Unschedulable").first().waitFor();
    await region(page, "Health").getByRole("status").getByText(/attention|not ready/).waitFor();
    assert.deepEqual(errors, []);
  },
});
