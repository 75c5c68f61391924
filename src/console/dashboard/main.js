// Keeps the page in step with its address and with the console, and acts on clicks and keys.

/** @import { Activity, Explanation, Fault, JobsPage, Sample, Verdict } from "./api.js" */
/** @import { Reports } from "./trends.js" */
import { PERIOD_DAYS, current, link } from "./address.js";
import { answer } from "./answer.js";
import * as chart from "./chart.js";
import { UNREACHABLE, call, every, inTurn, latest } from "./console.js";
import { byId, html, show, span } from "./dom.js";
import { finished } from "./finished.js";
import { faults, health, showNow } from "./now.js";
import { steps, trends } from "./trends.js";
import { empty, notice } from "./words.js";

/** An answer is due every second. */
const STALE_AFTER_MS = 4000;
/** A finished job's cost and use are stored a moment after its end. */
const POLLS_AFTER_END = 10;
const TABS = { now: "Now", jobs: "Finished jobs", trends: "Waits and cost" };

const question = /** @type {HTMLInputElement} */ (byId("question"));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const plot = byId("chart");

const state = {
  view: current(),
  /** @type {Activity | undefined} */
  activity: undefined,
  answeredAt: Date.now(),
  /** @type {Verdict | undefined} */
  problem: undefined,
  /** @type {Sample[]} */
  samples: [],
  /** The chart's sample under the pointer or the keyboard's cursor. @type {Sample | undefined} */
  picked: undefined,
  /** @type {Reports} */
  reports: noReports(),
  /** How many more times to ask about the open job. */
  pollsLeft: 0,
  hasAnswer: false,
  /** What had the focus when the answer opened, and the list that it was in. @type {(Element | null)[]} */
  openers: [],
  hasFaults: true,
  hasFinished: true,
};

/** @returns {Reports} */
function noReports() {
  return { waits: undefined, cost: undefined, waitsByPool: undefined, costByRepository: undefined };
}

const refresh = latest(
  () => call("activity", { pool: state.view.pool, search: state.view.q }),
  ({ body, problem }) => {
    state.problem = problem;
    if (body) [state.activity, state.answeredAt] = [body, Date.now()];
    showFreshness();
    showActivity();
  },
);

function showActivity() {
  const { activity, view } = state;
  if (!activity) return;
  byId("link").title = `Startline ${activity.version}`;
  show("health", health(activity, view.view !== "now"));
  if (view.view === "now") showNow(activity, view);
}

/** It runs on a timer of its own, since a controller that is paused neither answers nor refuses. */
function showFreshness() {
  const age = Date.now() - state.answeredAt;
  const problem = state.problem ?? (age > STALE_AFTER_MS ? UNREACHABLE : undefined);
  const words = problem ? (state.activity ? `Stale: ${span(age / 1000)} old` : "No data") : state.activity ? "Live" : "Loading";
  document.body.classList.toggle("stale", Boolean(problem));
  show("notice", problem && notice(problem));
  show("link", html("span", { class: `dot ${problem ? "bad" : "good"}` }, words));
}

const refreshChart = latest(
  () => call("history", { pool: state.view.pool }),
  (/** @type {{body?: Sample[]}} */ { body }) => {
    // A new leader has no samples from before its time, so those that the page has are kept.
    const [first, last] = [body?.[0]?.time ?? Infinity, body?.at(-1)?.time ?? 0];
    if (body) state.samples = [...state.samples.filter((at) => at.time < first - 2 && at.time > last - 3600), ...body];
    draw();
  },
);

function draw() {
  if (state.view.view === "trends") return show("trends", ...trends(state.reports, state.view.period, byId("trends").clientWidth - 26));
  const forecasts = state.activity?.pools.filter(({ pool, prewarm }) => prewarm && [pool, ""].includes(state.view.pool));
  const startup = Math.max(5, ...(forecasts ?? []).map(({ prewarm }) => prewarm?.startupSeconds ?? 0));
  show("chart", chart.lastHour(state.samples, plot.clientWidth, state.picked));
  show("legend", chart.lastHourLegend(state.picked));
  show("forecast", chart.forecast(state.samples, byId("forecast").clientWidth, startup));
  show("forecast-legend", chart.legend([["waiting", "runners forecast"], ["busy", `jobs that came in the next ${span(startup)}`]]));
}

/** @param {number | undefined} time */
function pick(time) {
  state.picked = time === undefined ? undefined : (state.samples.find((at) => at.time >= time) ?? state.samples.at(-1));
  draw();
}

const refreshFaults = latest(
  () => call("faults", {}),
  (/** @type {{body?: Fault[]}} */ { body }) => {
    if (!body) return;
    state.hasFaults = body.length > 0;
    show("faults", faults(body));
  },
);

const periodStart = () => new Date(steps(state.view.period)[0].time).toISOString();

// A search can read every stored job.
const refreshFinished = inTurn(
  () => {
    const { pool, q, after } = state.view;
    // An id names one job, however old.
    const since = /^\s*\d{6,}\s*$|\/actions\//.test(q) ? "" : periodStart();
    return call("jobs", { page: "true", limit: "50", since, pool, search: q.trim(), after });
  },
  (/** @type {{body?: JobsPage, problem?: Verdict}} */ { body, problem }) => {
    byId("finished").removeAttribute("aria-busy");
    state.hasFinished = Boolean(body);
    show("finished", ...(body ? finished(body, state.view) : [notice(problem ?? UNREACHABLE)]));
  },
);

async function refreshTrends() {
  const { reports, view } = state;
  const query = { page: "true", since: periodStart(), pool: view.pool, timeZone: Intl.DateTimeFormat().resolvedOptions().timeZone };
  const by = view.period === "day" ? "hour" : "day";
  /** @type {(name: keyof Reports, report: string, more: Record<string, string>) => Promise<void>} */
  const load = async (name, report, more) => {
    const loaded = await call(`report/${report}`, { ...query, ...more });
    if (loaded.body || !reports[name]?.body) reports[name] = loaded;
    draw();
  };
  await Promise.all([load("waits", "waits", { by }), load("cost", "cost", { by })]);
  await Promise.all([load("waitsByPool", "waits", { by: "pool", limit: "20" }), load("costByRepository", "cost", { by: "repository", limit: "20" })]);
}

const explain = latest(
  async () => (state.view.job ? call("why", { job: state.view.job, follow: String(state.hasAnswer || state.pollsLeft < POLLS_AFTER_END) }) : undefined),
  (/** @type {{body?: Explanation, problem?: Verdict} | undefined} */ result) => {
    byId("answer").removeAttribute("aria-busy");
    if (!result) return show("answer");
    // Through a failover the last answer stays, under the page's own notice.
    if (result.body?.job || !state.hasAnswer) show("answer", answer(result.body ?? result.problem ?? UNREACHABLE));
    const isOver = ["Completed", "JobRefused"].includes(result.body?.reason ?? "") && !["Waiting", "Paused"].includes(result.body?.rerun?.state ?? "");
    state.hasAnswer ||= Boolean(result.body?.job);
    const isInVain = !state.hasAnswer && !state.problem;
    state.pollsLeft = isOver || isInVain ? state.pollsLeft - 1 : POLLS_AFTER_END;
  },
);

/** Brings the page into line with its address. @param {boolean} isFirst */
async function navigated(isFirst) {
  const [before, view] = [state.view, current()];
  /** @param {(keyof typeof view)[]} keys */
  const changed = (...keys) => isFirst || keys.some((key) => before[key] !== view[key]);
  state.view = view;
  if (search.value !== view.q) search.value = view.q;
  for (const part of document.querySelectorAll("[data-views]")) {
    part.toggleAttribute("hidden", !part.getAttribute("data-views")?.split(" ").includes(view.view));
  }
  showControls();
  showActivity();
  if (changed("pool")) state.samples = [];
  if (changed("pool", "period")) state.reports = noReports();
  if (changed("pool", "q")) refresh();
  if (view.view === "now" && changed("view", "pool")) refreshChart();
  if (view.view === "trends" && changed("view", "pool", "period")) refreshTrends();
  if (view.view === "jobs" && changed("view", "pool", "period", "q", "after")) {
    if (!byId("finished").hasChildNodes()) show("finished", empty("Looking…"));
    byId("finished").setAttribute("aria-busy", "true");
    refreshFinished();
  }
  draw();
  if (changed("job")) await (view.job ? openAnswer(isFirst) : closeAnswer());
  // The links in these carry the rest of the view.
  else if (view.job) explain();
  if (view.view === "jobs" && !isFirst && changed("job")) refreshFinished();
}

function showControls() {
  const { view, pool, period } = state.view;
  /** @type {(name: string, href: string, isCurrent: boolean) => Element} */
  const choice = (name, href, isCurrent) => html("a", { href, "aria-current": isCurrent && "page" }, name);
  const periods = Object.keys(PERIOD_DAYS).map((own) => choice(own[0].toUpperCase() + own.slice(1), link({ period: own, after: "" }), own === period));
  document.title = view === "now" || view === "job" ? "Startline" : `${TABS[/** @type {keyof typeof TABS} */ (view)]} · Startline`;
  show("tabs", ...Object.entries(TABS).map(([own, name]) => choice(name, link({ view: own, job: "", after: "" }), own === view)));
  show(
    "scope",
    view === "now" ? html("h2", {}, "Pools") : html("nav", { "aria-label": "Period" }, ...periods),
    pool && html("a", { class: "aside", href: link({ pool: "", after: "" }) }, `Showing only ${pool}. Show all`),
  );
}

/** @param {boolean} isFirst */
async function openAnswer(isFirst) {
  const focused = document.activeElement;
  if (!byId("answer").contains(focused)) state.openers = [focused, focused?.closest("[tabindex]") ?? null];
  [state.hasAnswer, state.pollsLeft, question.value] = [false, POLLS_AFTER_END, state.view.job];
  byId("answer").setAttribute("aria-busy", "true");
  await explain();
  window.scrollTo({ top: 0 });
  if (!isFirst && document.activeElement !== question) byId("answer").focus({ preventScroll: true });
}

async function closeAnswer() {
  const hadFocus = byId("answer").contains(document.activeElement);
  [state.pollsLeft, question.value] = [0, ""];
  await explain();
  const opener = state.openers.find((own) => own?.isConnected && own !== document.body) ?? question;
  if (hadFocus && opener instanceof HTMLElement) opener.focus();
}

/** @type {(address: string, replaces?: boolean) => void} */
function go(address, replaces = false) {
  if (address !== location.pathname + location.search) history[replaces ? "replaceState" : "pushState"](null, "", address);
  navigated(false);
}

window.addEventListener("popstate", () => navigated(false));
window.addEventListener("resize", draw);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  go(link({ job: question.value.trim() }));
});

/** @type {ReturnType<typeof setTimeout> | undefined} */
let typing;
search.addEventListener("input", () => {
  clearTimeout(typing);
  // Only the first letter makes an entry for Back.
  typing = setTimeout(() => go(link({ q: search.value, after: "" }), Boolean(state.view.q)), 200);
});

document.addEventListener("click", async (event) => {
  const target = event.target instanceof Element ? event.target.closest("a[href^='/'], [data-fault]") : null;
  const [address, fault] = [target?.getAttribute("href"), target?.getAttribute("data-fault")];
  if (address && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(address);
  } else if (fault) {
    await call(`faults/${fault}`, {}, "POST");
    await refreshFaults();
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && state.view.job) go(link({ job: "" }));
  if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    question.focus();
    question.select();
  }
});

for (const type of /** @type {const} */ (["pointerdown", "pointermove"])) {
  plot.addEventListener(type, ({ clientX }) => pick(chart.timeAt(state.samples, plot.clientWidth, clientX - plot.getBoundingClientRect().left)));
}
// A finger leaves as soon as it is lifted, which is when its values can be read.
plot.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && pick(undefined));
plot.addEventListener("blur", () => pick(undefined));
plot.addEventListener("keydown", ({ key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (!step) return;
  const index = state.samples.findIndex((at) => at.time === state.picked?.time);
  pick((index < 0 ? state.samples.at(-1) : (state.samples[index + step] ?? state.picked))?.time);
});

/** The first call is made by `navigated`. @type {(task: () => unknown, ms: number) => void} */
const repeat = (task, ms) => void setTimeout(() => every(task, ms), ms);

navigated(true);
every(showFreshness, 500);
every(() => state.hasFaults && refreshFaults(), 1000);
repeat(refresh, 1000);
repeat(() => state.pollsLeft > 0 && !byId("answer").hasAttribute("aria-busy") && explain(), 2000);
repeat(() => state.view.view === "now" && refreshChart(), 5000);
repeat(() => state.view.view === "jobs" && !state.view.after && !state.view.q && refreshFinished(), 10_000);
repeat(() => state.view.view === "jobs" && !state.hasFinished && refreshFinished(), 3000);
repeat(() => state.view.view === "trends" && refreshTrends(), 300_000);
repeat(() => state.view.view === "trends" && Object.values(state.reports).some((own) => own?.problem) && refreshTrends(), 3000);
