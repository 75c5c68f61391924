// Goes through `startline setup` as a person would. `tests/e2e/setup/browser.rs` runs it.
// If SCREENSHOTS names a directory, it saves a screenshot of each page there.

const assert = require("node:assert/strict");
const { launch } = require("./chromium.cjs");

/** @typedef {import("playwright-core").Page} Page */

/** @type {Record<string, (page: Page) => Promise<void>>} */
const scenarios = {
  async organisation(page) {
    await expectPage(page, "Create a GitHub App for acme");
    assert.deepEqual(await page.locator("th").allInnerTexts(), ["Self-hosted runners", "Actions", "Metadata"]);
    await page.getByText("https://ci.example.com/webhook").waitFor();
    await page.getByRole("button", { name: "Continue on GitHub" }).press("Enter");

    await page.getByLabel("GitHub App name").fill('<img src=x> "CI"');
    await page.getByRole("button", { name: "Create GitHub App for acme" }).click();
    await expectPage(page, 'Install <img src=x> "CI" on acme');
    await page.reload();
    await page.getByRole("link", { name: "Install on GitHub" }).click();

    await page.getByRole("button", { name: "Install" }).click();
    await expectPage(page, '<img src=x> "CI" is installed');
  },

  async user(page) {
    const start = page.url();
    await page.goto(new URL("/", start).href);
    await expectPage(page, "Wrong address");
    await page.goto(start);
    await expectPage(page, "Create a GitHub App for someone");
    await page.getByRole("button", { name: "Continue on GitHub" }).click();
    await page.getByRole("button", { name: "Create GitHub App for someone" }).click();
    await page.getByRole("link", { name: "Install on GitHub" }).click();

    await page.getByLabel("Only these repositories").fill("other");
    await page.getByRole("button", { name: "Install" }).click();
    await page.getByRole("alert").getByText("installed, but not on someone/shop").waitFor();
    await expectPage(page, "Install Startline someone on someone");
  },

  async failure(page) {
    await page.getByRole("button", { name: "Continue on GitHub" }).click();
    await page.getByRole("button", { name: "Create GitHub App" }).click();
    await expectPage(page, "Setup has stopped");
    await page.getByRole("alert").getByText("run setup again").waitFor();
  },
};

/** @type {(page: Page, title: string) => Promise<void>} */
async function expectPage(page, title) {
  await page.getByRole("heading", { name: title, exact: true }).waitFor();
  assert.doesNotMatch(await page.content(), /PRIVATE KEY/);
  const dir = process.env.SCREENSHOTS;
  if (dir) await page.screenshot({ path: `${dir}/${title.replace(/\W+/g, "-")}.png` });
}

/** @type {(scenario: string, url: string) => Promise<void>} */
async function main(scenario, url) {
  const browser = await launch();
  try {
    // The fake GitHub's certificate is signed by the test's own CA.
    const page = await browser.newPage({ ignoreHTTPSErrors: true, viewport: { width: 900, height: 640 } });
    page.setDefaultTimeout(60_000);
    /** @type {string[]} */
    const violations = [];
    page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && violations.push(message.text()));
    await page.goto(url);
    await scenarios[scenario](page);
    assert.deepEqual(violations, []);
  } finally {
    await browser.close();
  }
}

main(process.argv[2], process.argv[3]);
