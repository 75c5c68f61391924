// The last hour: runners stacked by state, waiting jobs as a line, and the longest wait below.

/** @import { Sample } from "./api.js" */
import { clock, html, number, span, svg } from "./dom.js";

const [LEFT, RIGHT] = [44, 6];
const COUNTS = { top: 8, bottom: 140 };
const WAITS = { top: 166, bottom: 208 };
const HEIGHT = 232;
/** A controller that has just started has less than an hour to show. */
const SHORTEST_SECONDS = 120;
const WAIT_LIMITS = [10, 30, 60, 120, 300, 600, 900, 1800, 3600];

/** @param {Sample[]} samples */
function timeRange(samples) {
  const end = samples.at(-1)?.time ?? 0;
  return { start: Math.min(samples[0]?.time ?? 0, end - SHORTEST_SECONDS), end };
}

/** The time at a distance from the chart's left edge. @type {(samples: Sample[], width: number, x: number) => number} */
export function timeAt(samples, width, x) {
  const { start, end } = timeRange(samples);
  return start + ((x - LEFT) / (width - LEFT - RIGHT)) * (end - start);
}

/** An even, round number at or above `value`. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return Math.max(4, unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10));
}

/** @type {(samples: Sample[], width: number, picked: Sample | undefined) => Element} */
export function chart(samples, width, picked) {
  if (samples.length < 2) return html("p", { class: "empty" }, "Nothing to chart yet.");
  const { start, end } = timeRange(samples);
  const most = roundUp(Math.max(...samples.map((at) => Math.max(at.waiting, at.busy + at.idle + at.starting))));
  const longest = Math.max(...samples.map((at) => at.oldestWaitSeconds));
  const waitLimit = WAIT_LIMITS.find((limit) => limit >= longest) ?? Math.ceil(longest / 3600) * 3600;

  /** @param {number} time */
  const x = (time) => (LEFT + ((time - start) / (end - start)) * (width - LEFT - RIGHT)).toFixed(1);
  /** @type {(band: typeof COUNTS, limit: number) => (value: number) => string} */
  const scale = (band, limit) => (value) => (band.bottom - (value / limit) * (band.bottom - band.top)).toFixed(1);
  const [count, wait] = [scale(COUNTS, most), scale(WAITS, waitLimit)];
  /** @param {(at: Sample) => string} y */
  const points = (y) => samples.map((at) => `${x(at.time)},${y(at)}`);
  /** @type {(kind: string, lower: (at: Sample) => string, upper: (at: Sample) => string) => Element} */
  const area = (kind, lower, upper) =>
    svg("polygon", { class: `area ${kind}`, points: [...points(upper), ...points(lower).reverse()].join(" ") });
  /** @type {(kind: string, y: (at: Sample) => string) => Element} */
  const line = (kind, y) => svg("polyline", { class: `line ${kind}`, points: points(y).join(" ") });
  /** @type {(y: string, label: string) => Element[]} */
  const rule = (y, label) => [
    svg("line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: y, y2: y }),
    svg("text", { x: LEFT - 8, y, dy: 4, "text-anchor": "end" }, label),
  ];

  const step = [60, 120, 300, 600, 900, 1800].find((seconds) => (seconds / (end - start)) * width >= 80) ?? 1800;
  const ticks = [];
  for (let time = Math.ceil(start / step) * step; Number(x(time)) < width - 20; time += step) {
    ticks.push(svg("text", { x: x(time), y: HEIGHT - 6, "text-anchor": "middle" }, clock(time * 1000).slice(0, 5)));
  }
  const description = `Up to ${number(most)} runners or waiting jobs. The longest wait was ${span(longest)}.`;
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, height: HEIGHT, role: "img", "aria-label": description },
    ...[0, most / 2, most].flatMap((value) => rule(count(value), number(value))),
    ...[0, waitLimit].flatMap((value) => rule(wait(value), span(value).replace(/ 0[sm]$/, ""))),
    area("busy", () => count(0), (at) => count(at.busy)),
    area("idle", (at) => count(at.busy), (at) => count(at.busy + at.idle)),
    area("starting", (at) => count(at.busy + at.idle), (at) => count(at.busy + at.idle + at.starting)),
    line("waiting", (at) => count(at.waiting)),
    area("wait", () => wait(0), (at) => wait(at.oldestWaitSeconds)),
    line("wait", (at) => wait(at.oldestWaitSeconds)),
    svg("g", {}, ...ticks),
    picked && svg("line", { class: "cursor", x1: x(picked.time), x2: x(picked.time), y1: COUNTS.top, y2: WAITS.bottom }),
  );
}

/** With the values at the moment that was picked, if one was. @param {Sample | undefined} picked */
export function legend(picked) {
  /** @type {[string, string, string | undefined][]} */
  const entries = [
    ["waiting", "jobs waiting", picked && number(picked.waiting)],
    ["busy", "busy", picked && number(picked.busy)],
    ["idle", "idle", picked && number(picked.idle)],
    ["starting", "starting", picked && number(picked.starting)],
    ["wait", "longest wait", picked && span(picked.oldestWaitSeconds)],
  ];
  return html(
    "ul",
    { class: "legend", "aria-live": "polite" },
    picked && html("li", {}, clock(picked.time * 1000)),
    ...entries.map(([kind, name, value]) => html("li", { class: `dot ${kind}` }, value && html("b", {}, value, " "), name)),
  );
}
