// The charts: the last hour, the forecast against what came, and bars for longer periods.

/** @import { Sample } from "./api.js" */
import { clock, html, number, span, svg } from "./dom.js";

const [LEFT, RIGHT] = [48, 6];
const COUNTS = { top: 8, bottom: 140 };
const WAITS = { top: 166, bottom: 208 };
const HEIGHT = 232;
/** In a narrower window the picture is scaled down instead. */
const NARROWEST = 200;
/** A controller that has just started has less than an hour to show. */
const SHORTEST_SECONDS = 120;
/** Samples are 5 s apart while the controller leads. */
const GAP_SECONDS = 12;
const WAIT_LIMITS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600];

/** @typedef {(at: Sample) => string} Height */

/** @param {Sample[]} samples */
function timeRange(samples) {
  const end = samples.at(-1)?.time ?? 0;
  return { start: Math.min(samples[0]?.time ?? 0, end - SHORTEST_SECONDS), end };
}

/** The time at a distance from the chart's left edge. @type {(samples: Sample[], width: number, x: number) => number} */
export function timeAt(samples, width, x) {
  const { start, end } = timeRange(samples);
  return start + ((x - LEFT) / (Math.max(width, NARROWEST) - LEFT - RIGHT)) * (end - start);
}

/** A round number at or above `value`. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** @type {(band: typeof COUNTS, limit: number) => (value: number) => string} */
const scale = (band, limit) => (value) => (band.bottom - (value / limit) * (band.bottom - band.top)).toFixed(1);

/** @type {(width: number, y: string, label: string) => Element[]} */
const rule = (width, y, label) => [
  svg("line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: y, y2: y }),
  svg("text", { x: LEFT - 8, y, dy: 4, "text-anchor": "end" }, label.replace(/ 0[sm]$/, "")),
];

/** @type {(width: number, height: number, description: string, ...parts: (Element | undefined)[]) => Element} */
const picture = (width, height, description, ...parts) =>
  svg("svg", { viewBox: `0 0 ${width} ${height}`, height, role: "img", "aria-label": description }, ...parts);

/** Draws over time, and leaves a gap where no controller was leading. @param {Sample[]} samples @param {number} width */
function timeAxis(samples, width) {
  const { start, end } = timeRange(samples);
  /** @param {number} time */
  const x = (time) => (LEFT + ((time - start) / (end - start)) * (width - LEFT - RIGHT)).toFixed(1);
  /** @type {Sample[][]} */
  const stretches = [];
  samples.forEach((at, index) => (at.time - samples[index - 1]?.time <= GAP_SECONDS ? stretches.at(-1)?.push(at) : stretches.push([at])));
  /** @type {(stretch: Sample[], y: Height) => string[]} */
  const points = (stretch, y) => stretch.map((at) => `${x(at.time)},${y(at)}`);
  const step = [60, 120, 300, 600, 900].find((seconds) => (seconds / (end - start)) * width >= 80) ?? 1800;
  const first = Math.ceil(start / step) * step;
  const ticks = Array.from({ length: Math.min(60, Math.floor((end - first) / step) + 1) }, (_, index) => first + index * step);
  return {
    x,
    /** @type {(kind: string, lower: Height, upper: Height) => Element} */
    area: (kind, lower, upper) =>
      svg("path", { class: `area ${kind}`, d: stretches.map((own) => `M${[...points(own, upper), ...points(own, lower).reverse()].join(" ")}Z`).join("") }),
    /** @type {(kind: string, y: Height) => Element} */
    line: (kind, y) => svg("path", { class: `line ${kind}`, d: stretches.map((own) => `M${points(own, y).join(" ")}`).join("") }),
    /** @param {number} y */
    labels: (y) =>
      svg("g", {}, ...ticks.filter((time) => Number(x(time)) < width - 20).map((time) => svg("text", { x: x(time), y, "text-anchor": "middle" }, clock(time * 1000).slice(0, 5)))),
  };
}

/** Runners stacked by state, waiting jobs as a line, and the longest wait below. @type {(samples: Sample[], room: number, picked: Sample | undefined) => Element} */
export function lastHour(samples, room, picked) {
  if (samples.length < 2) return html("p", { class: "empty" }, "Nothing to chart yet.");
  const width = Math.max(room, NARROWEST);
  const { x, area, line, labels } = timeAxis(samples, width);
  const most = roundUp(Math.max(4, ...samples.map((at) => Math.max(at.waiting, at.busy + at.idle + at.starting))));
  const longest = Math.max(...samples.map((at) => at.oldestWaitSeconds));
  const waitLimit = WAIT_LIMITS.find((limit) => limit >= longest) ?? Math.ceil(longest / 3600) * 3600;
  const [count, wait] = [scale(COUNTS, most), scale(WAITS, waitLimit)];
  return picture(
    width,
    HEIGHT,
    `Up to ${number(most)} runners or waiting jobs. The longest wait was ${exactSpan(longest)}.`,
    ...[0, most / 2, most].flatMap((value) => rule(width, count(value), number(value))),
    ...[0, waitLimit].flatMap((value) => rule(width, wait(value), span(value))),
    area("busy", () => count(0), (at) => count(at.busy)),
    area("idle", (at) => count(at.busy), (at) => count(at.busy + at.idle)),
    area("starting", (at) => count(at.busy + at.idle), (at) => count(at.busy + at.idle + at.starting)),
    line("waiting", (at) => count(at.waiting)),
    area("wait", () => wait(0), (at) => wait(at.oldestWaitSeconds)),
    line("wait", (at) => wait(at.oldestWaitSeconds)),
    labels(HEIGHT - 6),
    picked && svg("line", { class: "cursor", x1: x(picked.time), x2: x(picked.time), y1: COUNTS.top, y2: WAITS.bottom }),
  );
}

/** @param {number} seconds */
const exactSpan = (seconds) => (seconds < 10 ? `${+seconds.toFixed(1)}s` : span(seconds));

/** With the values at the moment that was picked, if one was. @param {Sample | undefined} picked */
export function lastHourLegend(picked) {
  return legend(
    [
      ["waiting", "jobs waiting", picked && number(picked.waiting)],
      ["busy", "busy", picked && number(picked.busy)],
      ["idle", "idle", picked && number(picked.idle)],
      ["starting", "starting", picked && number(picked.starting)],
      ["wait", "longest wait", picked && exactSpan(picked.oldestWaitSeconds)],
    ],
    picked && clock(picked.time * 1000),
  );
}

/** Each entry is a colour, a name and perhaps a value. @type {(entries: [string, string, string?][], title?: string) => Element} */
export const legend = (entries, title) =>
  html(
    "ul",
    { class: "legend", "aria-live": "polite" },
    title && html("li", {}, title),
    ...entries.map(([kind, name, value]) => html("li", { class: `dot ${kind}` }, value && html("b", {}, value, " "), name)),
  );

/** A warm runner is for a job that comes within one start-up time, so those jobs are counted. @type {(samples: Sample[], room: number, startupSeconds: number) => Element} */
export function forecast(samples, room, startupSeconds) {
  if (samples.length < 2) return html("p", { class: "empty" }, "Nothing to chart yet.");
  const [width, ahead] = [Math.max(room, NARROWEST), Math.max(1, Math.round(startupSeconds / 5))];
  const { area, line, labels } = timeAxis(samples, width);
  const came = new Map(samples.map((at, index) => [at, samples.slice(index + 1, index + 1 + ahead).reduce((sum, next) => sum + next.came, 0)]));
  const most = roundUp(Math.max(4, ...came.values(), ...samples.map((at) => at.forecast)));
  const count = scale({ top: 8, bottom: 96 }, most);
  return picture(
    width,
    120,
    `Up to ${number(most)} runners forecast, or jobs that came.`,
    ...[0, most].flatMap((value) => rule(width, count(value), number(value))),
    area("busy", () => count(0), (at) => count(came.get(at) ?? 0)),
    line("waiting", (at) => count(at.forecast)),
    labels(114),
  );
}

/**
 * A bar for each label. Later series are drawn in front of earlier ones.
 * @type {(labels: string[], series: {name: string, kind: string, values: number[]}[], room: number, format: (value: number) => string) => Element}
 */
export function bars(labels, series, room, format) {
  const width = Math.max(room, NARROWEST);
  const highest = Math.max(...series.flatMap(({ values }) => values));
  const most = (format === span && WAIT_LIMITS.find((limit) => limit >= Math.max(2, highest))) || roundUp(highest);
  const [y, step] = [scale(COUNTS, most), (width - LEFT - RIGHT) / labels.length];
  const every = Math.ceil(56 / step);
  const columns = labels.map((label, index) => {
    const [x, size] = [LEFT + (index + 0.5) * step, Math.min(48, 0.7 * step)];
    return svg(
      "g",
      {},
      svg("title", {}, `${label}: ${series.map(({ name, values }) => `${name} ${format(values[index])}`).join(", ")}`),
      ...series.map(({ kind, values }) =>
        svg("rect", { class: `bar ${kind}`, x: x - size / 2, y: y(values[index]), width: size, height: COUNTS.bottom - Number(y(values[index])) }),
      ),
      index % every === 0 && x < width - 16 && svg("text", { x, y: COUNTS.bottom + 18, "text-anchor": "middle" }, label),
    );
  });
  const description = `${series.map(({ name }) => name).join(" and ")}, up to ${format(highest)}`;
  return html(
    "div",
    { class: "plot" },
    picture(width, 164, description, ...[0, most].flatMap((value) => rule(width, y(value), format(value))), ...columns),
    legend(series.map(({ kind, name }) => [kind, name])),
  );
}
