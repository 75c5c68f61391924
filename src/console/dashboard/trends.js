// Waits and cost over a day, a week or a month.

/** @import { Amount, CostReport, Verdict, WaitsReport } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { PERIOD_DAYS, link } from "./address.js";
import { bars } from "./chart.js";
import { clock, day, html, money, number, span } from "./dom.js";
import { caveats, empty, notice, row, table } from "./words.js";

const HOUR = 3_600_000;

/** @template T @typedef {{body?: T, problem?: Verdict} | undefined} Loaded */
/** @typedef {{waits: Loaded<WaitsReport>, cost: Loaded<CostReport>, waitsByPool: Loaded<WaitsReport>, costByRepository: Loaded<CostReport>}} Reports */

/**
 * The period's hours or days, each with its key in a report. They begin on the hour, so that pages can share a report.
 * @param {string} period
 */
export function steps(period) {
  if (period === "day") {
    const times = Array.from({ length: 24 }, (_, index) => (Math.floor(Date.now() / HOUR) - 23 + index) * HOUR);
    return times.map((time) => ({ time, key: new Date(time).toISOString().replace(".000", ""), label: clock(time).slice(0, 5) }));
  }
  const [days, now] = [PERIOD_DAYS[period], new Date()];
  const dates = Array.from({ length: days }, (_, index) => new Date(now.getFullYear(), now.getMonth(), now.getDate() - days + 1 + index));
  return dates.map((date) => ({ time: date.getTime(), key: date.toLocaleDateString("sv"), label: day(date.getTime()) }));
}

/** @type {(reports: Reports, period: string, width: number) => Child[]} */
export function trends({ waits, cost, waitsByPool, costByRepository }, period, width) {
  const all = steps(period);
  const labels = all.map(({ label }) => label);
  /** @type {<T extends {key: string}>(rows: T[]) => (T | undefined)[]} */
  const inOrder = (rows) => all.map(({ key }) => rows.find((own) => own.key === key));
  const seconds = (/** @type {number | null} */ value) => (value === null ? "none" : span(value));

  const waitsOverTime = panel("Waits", waits, ({ rows, total }) => [
    figures([["median", seconds(total.medianSeconds)], ["95th percentile", seconds(total.p95Seconds)], ["jobs", number(total.jobs)]]),
    bars(labels, [
      { name: "95th percentile", kind: "wait pale", values: inOrder(rows).map((own) => own?.p95Seconds ?? 0) },
      { name: "median", kind: "wait", values: inOrder(rows).map((own) => own?.medianSeconds ?? 0) },
    ], width, span),
  ]);
  const costOverTime = panel("Cost", cost, (report) => {
    const [amount, format, unit] = measure(report);
    const overhead = amount(report.startup) + amount(report.idle) + amount(report.lost);
    /** @type {[string, number][]} */
    const parts = [[`${unit} in all`, amount(report.total)], ["jobs", Math.max(0, amount(report.total) - overhead)], ["start-up", amount(report.startup)], ["idle", amount(report.idle)], ["lost", amount(report.lost)]];
    return [
      figures(parts.map(([name, value]) => [name, format(value)])),
      bars(labels, [{ name: `jobs' ${unit}`, kind: "busy", values: inOrder(report.rows).map((own) => (own ? amount(own) : 0)) }], width, format),
    ];
  });
  const byPool = panel("Waits by pool", waitsByPool, ({ rows, rowsLeftOut }) => [
    listing(["Pool", "Jobs", "Median", "95th", "Mostly for"], rows.map(({ key, jobs, medianSeconds, p95Seconds, causes }) =>
      row(key, [html("a", { class: "name", href: link({ pool: key }) }, key)], [number(jobs)], [seconds(medianSeconds)], [seconds(p95Seconds)], [html("span", { class: "name faint" }, causes[0]?.reason)]),
    )),
    rowsLeftOut > 0 && html("p", { class: "caveats faint" }, `These waited longest in all. ${number(rowsLeftOut)} more are in startline report waits.`),
  ]);
  const byRepository = panel("Cost by repository", costByRepository, (report) => {
    const [amount, format, unit] = measure(report);
    const name = (/** @type {string} */ key) => (key.startsWith("(") ? key : html("a", { class: "name", href: link({ view: "jobs", q: key }) }, key));
    return [listing(["Repository", "Jobs", unit === "cost" ? "Cost" : "Core-hours"], report.rows.map((own) => row(own.key, [name(own.key)], [number(own.jobs)], [format(amount(own))])))];
  });
  return [
    waitsOverTime,
    costOverTime,
    html("div", { class: "columns even" }, byPool, byRepository),
    html("p", { class: "caveats faint" }, "Cost is what pods requested, at the prices that the controller was given. It is not the cloud's bill."),
    cost?.body && caveats(cost.body.coverage),
  ];
}

/** Money, or core-hours where there are no prices. @type {(report: CostReport) => [(amount: Amount) => number, (value: number) => string, string]} */
const measure = ({ total }) =>
  total.cost === null ? [({ cpuSeconds }) => cpuSeconds / 3600, (value) => number(+value.toFixed(1)), "core-hours"] : [({ cost }) => cost ?? 0, money, "cost"];

/** Each report is shown as soon as it comes. @type {<T>(title: string, loaded: Loaded<T>, content: (report: T) => Child[]) => Element} */
function panel(title, loaded, content) {
  const inside = loaded?.body ? content(loaded.body) : [loaded?.problem ? notice(loaded.problem) : empty("Adding up…")];
  return html("section", { class: "panel", "aria-label": title }, html("div", { class: "heading" }, html("h2", {}, title)), ...inside);
}

/** @param {string[][]} named */
const figures = (named) => html("dl", { class: "figures" }, ...named.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));

/** @type {(headings: string[], rows: Element[]) => Element} */
const listing = (headings, rows) => (rows.length > 0 ? table("totals", headings, rows) : empty("No job has finished in this period."));
