// The small parts that every page is made of.

/** @import { Coverage, Job, Page, Verdict } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { link } from "./address.js";
import { dateAndTime, html, number, span } from "./dom.js";

/** @type {Record<string, string>} */
export const LEVEL_TONES = { good: "good", warning: "warn", critical: "bad" };

const REASON_TONES = {
  good: ["Ready", "Running"],
  calm: ["RunnerStarting", "AwaitingApproval"],
  neutral: ["Completed"],
  warn: ["PoolFull", "WaitingForCapacity", "Unschedulable", "PoolDrained", "Standby", "NotAssigned", "JobRefused", "Unknown"],
};

/** @type {Record<string, [string, string]>} */
const CONCLUSIONS = {
  success: ["Succeeded", "good"],
  failure: ["Failed", "bad"],
  timed_out: ["Timed out", "bad"],
  cancelled: ["Cancelled", "neutral"],
  skipped: ["Skipped", "neutral"],
};

/**
 * A job's state in a word, and its colour. A job that has ended is named by how it did.
 * @type {(job: {reason?: string, conclusion?: string | null, lost?: string | null}) => [string, string]}
 */
export function outcome({ reason = "Completed", conclusion, lost }) {
  if (lost) return [`Lost: ${lost}`, "bad"];
  if (reason === "Completed" && conclusion) return Object.hasOwn(CONCLUSIONS, conclusion) ? CONCLUSIONS[conclusion] : [conclusion, "neutral"];
  return [reason, Object.entries(REASON_TONES).find(([, reasons]) => reasons.includes(reason))?.[0] ?? "bad"];
}

/** @type {(text: string, tone: string) => Element} */
export const badge = (text, tone) => html("span", { class: `badge ${tone}` }, text);

/** @param {string} text */
export const empty = (text) => html("p", { class: "empty" }, text);

/** Capitalised, with commands set as code. @param {string} text */
export const sentence = (text) =>
  text
    .replace(/^[a-z]+ /, (word) => word.charAt(0).toUpperCase() + word.slice(1))
    .split("`")
    .map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** @type {(since: string, now: string) => string} */
export const age = (since, now) => span((Date.parse(now) - Date.parse(since)) / 1000);

/** One line, cut short, with the whole on hover. @type {(text: string | null, kind?: string) => Element} */
export const clipped = (text, kind = "") => html("span", { class: `clip ${kind}`, title: text }, text);

/** @type {(kind: string, headings: string[], rows: Element[]) => Element} */
export function table(kind, headings, rows) {
  const head = html("tr", {}, ...headings.map((heading) => html("th", { scope: "col" }, heading)));
  return html("table", { class: kind }, html("thead", {}, head), html("tbody", {}, ...rows));
}

/** @type {(key: string | null, ...cells: Child[][]) => Element} */
export const row = (key, ...cells) => html("tr", { "data-key": key }, ...cells.map((cell) => html("td", {}, ...cell)));

/** A link to the job's page. A matrix's names differ only near their end, so none is cut. @type {(job: Pick<Job, "id" | "run" | "name">, question: string | number | null) => Element} */
export function jobLink(job, question) {
  const name = job.name ?? (job.id ? `Job ${job.id}` : job.run || question ? "A job" : "A job that GitHub only counts");
  return question ? html("a", { class: "name", href: link({ job: String(question) }) }, name) : html("span", { class: "name" }, name);
}

/** A job that only the scale set reported has no id, but its runner tells it from the others of its run. @type {(job: Job, runner?: string | null) => Element} */
export const jobName = (job, runner) => jobLink(job, job.id ? (job.url ?? job.id) : (runner ?? job.url));

/** @param {Page<unknown>} page */
export const pageCount = ({ total, items }) =>
  total > items.length ? `first ${number(items.length)} of ${number(total)}` : total > 0 && number(total);

/** @param {Verdict} verdict */
export const notice = ({ message, fix }) =>
  html("p", { class: "notice" }, html("b", {}, ...sentence(message), ". "), ...sentence(fix), ".");

/** What an answer from history may lack. @param {Coverage} coverage */
export function caveats({ since, gaps, generatedUntil, backend }) {
  const notes = [
    `History from ${dateAndTime(since)}.`,
    backend === "memory" && "It is kept in memory, so it begins anew with each leader.",
    generatedUntil && `Jobs before ${dateAndTime(generatedUntil)} are generated traffic.`,
    ...gaps.slice(-3).map((gap) => `Jobs may be missing from ${dateAndTime(gap.since)} to ${dateAndTime(gap.until)}: ${gap.cause}.`),
    gaps.length > 3 && `There are ${number(gaps.length - 3)} earlier gaps.`,
  ];
  return html("p", { class: "caveats faint" }, notes.filter(Boolean).join(" "));
}
