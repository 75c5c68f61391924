// A headless Chromium that can reach nothing but loopback.

const assert = require("node:assert/strict");
const { existsSync } = require("node:fs");
const path = require("node:path");
const { chromium } = require("playwright-core");

function findChromium() {
  const dirs = (process.env.PATH ?? "").split(path.delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const found = names.flatMap((name) => dirs.map((dir) => path.join(dir, name))).find(existsSync);
  return process.env.CHROMIUM ?? found ?? assert.fail("Chromium is not on PATH; install it, or set CHROMIUM to its path");
}

/** @param {string} rule One more for Chromium's resolver, which must lead to loopback. */
function launch(rule = "") {
  const quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];
  const loopbackOnly = ["--no-proxy-server", `--host-resolver-rules=${rule && `${rule}, `}MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`];
  const args = ["--disable-gpu", "--no-first-run", ...quiet, ...loopbackOnly];
  return chromium.launch({ executablePath: findChromium(), args });
}

module.exports = { launch };
