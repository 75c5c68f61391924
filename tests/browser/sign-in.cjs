// A developer at the shared dashboard. `tests/e2e/console/sign_in.rs` runs it, and acts on each line that it prints.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");
const https = require("node:https");
const { launch } = require("./chromium.cjs");
const { region } = require("./page.cjs");
const { provider } = require("./provider.cjs");

const HOST = "builds.example.com";
const ROUTES = ["/", "/main.js", "/metrics", "/console/api/status", "/oauth2/userinfo", "/oauth2/static/../../api/status"].concat(
  ["status", "activity", "history", "why?job=1", "jobs", "report/cost", "doctor", "faults"].map((name) => `/api/${name}`),
);

/**
 * The ports are the provider's, and those of the leader's and the follower's oauth2-proxy.
 * @type {{ports: number[], cert: string, key: string, client: {id: string, secret: string}, jobPath: string}}
 */
const { ports, cert, key, client, jobPath } = JSON.parse(process.argv[3]);

/** Ends TLS, as an Ingress would, and sends everything to the follower. */
const ingress = https.createServer({ cert, key }, (request, response) => {
  const { url: path, method, headers } = request;
  const onward = http.request({ host: "127.0.0.1", port: ports[2], path, method, headers }, (answer) =>
    answer.pipe(response.writeHead(answer.statusCode ?? 502, answer.headers)),
  );
  request.pipe(onward.on("error", () => response.destroy()));
});

/** Asks a proxy directly. @type {(port: number, path: string, headers: Record<string, string>) => Promise<[number | undefined, string]>} */
async function get(port, path, headers) {
  const [answer] = await once(http.get({ host: "127.0.0.1", port, path, headers: { host: HOST, ...headers } }), "response");
  return [answer.statusCode, (await answer.toArray()).join("")];
}

/** @param {Record<string, string>} headers */
async function learnsNothing(headers) {
  for (const path of [...ROUTES, jobPath]) {
    const [status, body] = await get(ports[1], path, headers);
    assert.ok([301, 302, 307, 401, 403, 404].includes(status ?? 0), `${path} gave ${status}`);
    assert.doesNotMatch(body, /linux|compile|Startline/, path);
  }
}

/** @param {import("playwright-core").Browser} browser */
async function visit(browser) {
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  page.setDefaultTimeout(85_000);
  const cookie = async () => (await page.context().cookies()).map(({ name, value }) => `${name}=${value}`).join("; ");
  await learnsNothing({});
  await learnsNothing({ host: "localhost" });

  await page.goto(`https://${HOST}${jobPath}`);
  await page.getByRole("link", { name: "outsider" }).click();
  await page.getByText(/^(403|500)$/).waitFor();
  await learnsNothing({ cookie: await cookie() });

  await page.goto(`https://${HOST}${jobPath}`);
  await page.getByRole("link", { name: "member" }).click();
  const answer = region(page, "Answer");
  await answer.getByRole("heading", { name: "Running compile <img src=x> in acme/shop" }).waitFor();
  assert.equal(await page.locator("main img").count(), 0, "a name is not markup");
  for (const port of ports.slice(1)) {
    assert.match((await get(port, "/api/status", { cookie: await cookie() }))[1], /linux/);
    for (const host of [HOST, "localhost"]) {
      assert.equal((await get(port, "/api/doctor", { cookie: await cookie(), host }))[0], 403, host);
    }
  }
  console.log("awaits a failover");

  await answer.getByText("Succeeded", { exact: true }).waitFor();
  await page.locator("#link").getByText("Live").waitFor();
  await page.context().clearCookies();
  await page.getByRole("alert").getByText("You are signed out").waitFor();
}

async function main() {
  const servers = [provider(`http://127.0.0.1:${ports[0]}`, client).listen(ports[0], "127.0.0.1"), ingress.listen(0, "127.0.0.1")];
  await Promise.all(servers.map((server) => once(server, "listening")));
  console.log("awaits the proxies");
  for (const port of ports.slice(1)) {
    while (!(await get(port, "/ping", {}).catch(() => undefined))) await new Promise((again) => setTimeout(again, 100));
  }
  const { port } = /** @type {import("node:net").AddressInfo} */ (ingress.address());
  const browser = await launch(`MAP ${HOST} 127.0.0.1:${port}`);
  try {
    await visit(browser);
  } finally {
    await browser.close();
    for (const server of servers) server.close().closeAllConnections();
  }
}

main();
