// What the dashboard's scenarios share. If SCREENSHOTS names a directory, `fits` saves a picture of each page there.

const assert = require("node:assert/strict");
const { launch } = require("./chromium.cjs");

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {Record<string, (page: Page, errors: string[]) => Promise<void>>} Scenarios */

/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
const region = (page, name) => page.getByRole("region", { name, exact: true });

/** @type {(page: Page, question: string) => Promise<void>} */
async function ask(page, question) {
  await page.getByRole("textbox", { name: "A job's URL" }).fill(question);
  await page.keyboard.press("Enter");
}

/** Checks both themes, on a desktop and on a phone. @type {(page: Page, name: string) => Promise<void>} */
async function fits(page, name) {
  const backgrounds = new Set();
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    backgrounds.add(await page.evaluate("getComputedStyle(document.documentElement).backgroundColor"));
    for (const width of [340, 760, 1280]) {
      await page.setViewportSize({ width, height: 800 });
      await page.evaluate(() => new Promise(requestAnimationFrame));
      assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width, `${name} overflows`);
      const dir = process.env.SCREENSHOTS;
      if (dir) await page.screenshot({ path: `${dir}/${name}-${colorScheme}-${width}.png`, fullPage: true });
    }
  }
  assert.equal(backgrounds.size, 2, "there are two themes");
}

/** Runs the scenario that the command line names, at the address that it gives. @param {Scenarios} scenarios */
async function run(scenarios) {
  const [scenario, url] = process.argv.slice(2);
  const browser = await launch();
  try {
    const page = await browser.newPage({ hasTouch: true });
    page.setDefaultTimeout(85_000);
    /** @type {string[]} */
    const errors = [];
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("request", (request) => request.url().startsWith(url) || errors.push(`fetched ${request.url()}`));
    await page.goto(url);
    await scenarios[scenario](page, errors);
  } finally {
    await browser.close();
  }
}

module.exports = { ask, fits, region, run };
