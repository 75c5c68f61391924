// What is happening now. Everything here comes from one answer of the console, so its counts and lists agree.

/** @import { Activity, Fault, Limit, ListedJob, Page, Pool, Problem } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { View } from "./address.js" */
import { link } from "./address.js";
import { byId, html, number, show } from "./dom.js";
import { pools } from "./pools.js";
import { LEVEL_TONES, age, badge, clipped, empty, jobName, outcome, pageCount, row, sentence, table } from "./words.js";

const PROBLEMS_SHOWN = 4;
const POOLS_NAMED = 3;

/** @type {(activity: Activity, view: View) => void} */
export function showNow(activity, { pool: chosen, q, all }) {
  const isFiltered = Boolean(chosen || q);
  const shown = activity.pools.filter(({ pool }) => !chosen || pool === chosen);
  show("pools", ...pools(activity.pools, chosen, Boolean(all)));
  show("views", sources(shown, activity.time));
  show("jobs", jobs(activity, isFiltered));
  show("jobs-count", pageCount(activity.jobs));
  byId("prewarm").hidden = !shown.some((pool) => pool.prewarm);
  byId("quotas").hidden = activity.limits.length === 0;
  show("limits", limits(activity.limits));
  for (const [panel, list] of /** @type {const} */ ([["refusals", "refused"], ["losses", "lost"]])) {
    byId(panel).hidden = activity[list].total === 0;
    show(list, jobTable(activity[list], "Ago", activity.time));
    show(`${list}-count`, pageCount(activity[list]));
  }
  show("runners", runners(activity, isFiltered));
  show("runners-count", pageCount(activity.runners));
  show("repairs", repairs(activity));
}

/** What is wrong and what to do, or with `isBrief` only the headline. @type {(activity: Activity, isBrief: boolean) => Element} */
export function health({ health: { level, headline, problems }, pools: all, uncounted }, isBrief) {
  /** @param {"busy" | "waiting"} field */
  const total = (field) => all.reduce((sum, pool) => sum + pool[field], 0);
  const deleted = all.filter((pool) => pool.deleted).length;
  const parts = [
    deleted > 0 && `${deleted} deleted`,
    `${number(total("busy"))} running`,
    `${all.some((pool) => pool.queueUnknown) ? "at least " : ""}${number(total("waiting") + uncounted)} waiting`,
  ];
  const [first, others] = [problems.slice(0, PROBLEMS_SHOWN), problems.slice(PROBLEMS_SHOWN)];
  const title = isBrief ? [html("a", { href: link({ view: "now", job: "" }) }, ...sentence(headline))] : sentence(headline);
  return html(
    "section",
    { class: `panel health ${LEVEL_TONES[level]}`, "aria-label": "Health" },
    html("div", { class: "heading" }, html("h2", { class: "dot", role: "status" }, ...title), html("p", { class: "aside" }, parts.filter(Boolean).join(" · "))),
    !isBrief && first.length > 0 && html("ul", {}, ...first.map(problem)),
    !isBrief && others.length > 0 && html("details", {}, html("summary", {}, `${others.length} more`), html("ul", {}, ...others.map(problem))),
  );
}

/** @param {Problem} problem */
function problem({ level, reason, pools: names, message, fix }) {
  const links = names.slice(0, POOLS_NAMED).map((pool) => html("a", { href: link({ pool }) }, pool));
  const more = names.length > POOLS_NAMED && html("span", { class: "faint" }, `and ${number(names.length - POOLS_NAMED)} more`);
  return html(
    "li",
    { "data-key": `${level} ${reason}` },
    html("p", { class: "about" }, badge(level === "good" ? "Over" : reason, LEVEL_TONES[level]), ...links, more),
    html("div", {}, html("p", {}, ...sentence(message)), level !== "good" && html("p", { class: "faint" }, ...sentence(fix))),
  );
}

/** A row for each limit that pools share. @param {Limit[]} all */
function limits(all) {
  const rows = all.map(({ kind, name, resource, hard, used, usedByOthers, pools, line, isFromRefusal }) => {
    const isBytes = /memory$|storage$|hugepages-/.test(resource);
    /** @param {number} amount */
    const show = (amount) => (isBytes ? `${+(amount / 2 ** 30).toFixed(2)}Gi` : String(amount));
    const users = pools.map((user) => `${user.pool} ${show(user.used)}`);
    if (usedByOthers > 0) users.push(`other workloads ${show(usedByOthers)}`);
    const title = kind === "Admission" ? `Admission rule for ${name}` : name + (isFromRefusal ? " (as last refused)" : "");
    const cells = [title, resource, `${show(used)} of ${show(hard)}`, users.join(", "), line.join(", ")];
    const bar = html("meter", { min: 0, max: hard, value: used, "aria-hidden": "true" });
    return row(`${kind} ${name} ${resource}`, ...cells.map((text, index) => [html("span", { class: "name" }, text), index === 2 && bar]));
  });
  return table("limits", ["Quota", "Resource", "Used", "Used by", "In line"], rows);
}

/** @type {(all: Pool[], now: string) => Element} */
function sources(all, now) {
  if (all.length === 0) return empty("Webhooks and each pool's scale set are checked against each other.");
  /** @type {(counted: number, unrunnable: number) => Child[]} */
  const source = (counted, unrunnable) => [
    html("span", { class: counted === 0 && "zero" }, number(counted)),
    unrunnable > 0 && html("small", { class: "doubt" }, `+${number(unrunnable)} unrunnable`),
  ];
  const rows = all.map(({ pool, views, expectsWebhooks, lastPoll }) =>
    row(
      pool,
      [clipped(pool)],
      expectsWebhooks ? source(views.webhook, views.webhookSetAside) : [html("span", { class: "zero" }, "off")],
      source(views.scaleSet, views.scaleSetSetAside),
      [html("span", { class: "faint" }, lastPoll ? `${age(lastPoll, now)} ago` : "never")],
    ),
  );
  return table("views", ["Pool", "Webhooks", "Scale set", "Polled"], rows);
}

/** @type {(activity: Activity, isFiltered: boolean) => Element} */
function jobs({ jobs, pools, time }, isFiltered) {
  const none = pools.some((pool) => pool.queueUnknown)
    ? "No waiting job is known, but a saturated pool may have a queue that only GitHub sees."
    : "No job is waiting.";
  if (jobs.total === 0) return empty(isFiltered ? "No waiting job matches." : none);
  return jobTable(jobs, "Waited", time);
}

/** @type {(jobs: Page<ListedJob>, ageHeading: string, now: string) => Element} */
function jobTable(jobs, ageHeading, now) {
  const rows = jobs.items.map(({ job, pool, runner, since, reason, message }, index) =>
    row(
      `${runner ?? job.id ?? `${since} ${job.name ?? index}`}`,
      [jobName(job, runner), clipped(job.repository, "faint")],
      [clipped(pool ?? "none", pool ? "" : "zero")],
      [age(since, now)],
      [badge(...outcome({ reason }))],
      [html("span", { class: "words faint", title: message }, ...sentence(message))],
    ),
  );
  return table("jobs", ["Job", "Pool", ageHeading, "Reason", "Evidence"], rows);
}

/** @type {(activity: Activity, isFiltered: boolean) => Element} */
function runners({ runners, time }, isFiltered) {
  if (runners.total === 0) return empty(isFiltered ? "No runner matches." : "No runners. They start when jobs come.");
  const rows = runners.items.map(({ name, state, since, snag, job }) =>
    row(
      name,
      [clipped(name, "mono")],
      [html("span", { class: `dot ${state}` }, state)],
      [age(since, time)],
      job?.name ? [jobName(job, name)] : [clipped(snag, "faint")],
    ),
  );
  return table("runners", ["Runner", "State", "For", "Job"], rows);
}

/** @param {Activity} activity */
function repairs({ repairs, time: now }) {
  if (repairs.total === 0) return empty("Nothing has needed repair.");
  const items = repairs.items.map(({ time, pool, kind, detail, runner, job }) =>
    html(
      "li",
      { "data-key": `${time} ${kind} ${runner} ${job}` },
      html(
        "p",
        { class: "title" },
        html("b", {}, kind),
        clipped(runner ?? (job ? `${pool}, job ${job}` : pool), "faint"),
        html("time", {}, `${age(time, now)} ago`),
      ),
      html("p", { class: "words faint", title: detail }, ...sentence(detail)),
    ),
  );
  return html("ul", { class: "repairs" }, ...items);
}

/** @param {Fault[]} all */
export function faults(all) {
  const buttons = all.map(({ name, title, active }) =>
    html("button", { "data-fault": name, "aria-pressed": String(active) }, ...sentence(title)),
  );
  const intro = html("p", {}, html("b", {}, "Demo. "), "Break something, or slow the nodes and prewarm:");
  return all.length > 0 && html("section", { class: "faults", "aria-label": "Faults" }, intro, ...buttons);
}
