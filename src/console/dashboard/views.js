// Each part of the page, as a function of the console's JSON.

/** @import { Activity, Explanation, FailedStart, Fault, Forecast, Job, Limit, ListedJob, Page, Pool, Revision, Risk, Verdict, WarmGroup } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { clock, html, number, span, svg } from "./dom.js";

const POOLS_SHOWN = 12;
const REVISIONS_SHOWN = 3;
const WARM_GROUPS_SHOWN = 4;
const TONES = {
  good: ["Ready", "Running", "Completed"],
  calm: ["RunnerStarting", "AwaitingApproval"],
  warn: ["PoolFull", "WaitingForCapacity", "PoolDrained", "Standby", "NotAssigned", "JobRefused", "Unknown"],
};

/** @param {string} reason */
const tone = (reason) => Object.entries(TONES).find(([, reasons]) => reasons.includes(reason))?.[0] ?? "bad";

/** @param {string} reason */
const badge = (reason) => html("span", { class: `badge ${tone(reason)}` }, reason);

/** @param {string} text */
const empty = (text) => html("p", { class: "empty" }, text);

/** Capitalised, with commands set as code. @param {string} text */
const sentence = (text) =>
  text
    .replace(/^[a-z]+ /, (word) => word.charAt(0).toUpperCase() + word.slice(1))
    .split("`")
    .map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** @type {(since: string, now: string) => string} */
const age = (since, now) => span((Date.parse(now) - Date.parse(since)) / 1000);

/** One line, cut short, with the whole on hover. @type {(text: string | null, kind?: string) => Element} */
const clipped = (text, kind = "") => html("span", { class: `clip ${kind}`, title: text }, text);

/** @type {(kind: string, headings: string[], rows: Element[]) => Element} */
function table(kind, headings, rows) {
  const head = html("tr", {}, ...headings.map((heading) => html("th", { scope: "col" }, heading)));
  return html("table", { class: kind }, html("thead", {}, head), html("tbody", {}, ...rows));
}

/** @type {(key: string | null, ...cells: Child[][]) => Element} */
const row = (key, ...cells) => html("tr", { "data-key": key }, ...cells.map((cell) => html("td", {}, ...cell)));

/** A button that explains the job. @param {Job} job */
function jobName(job) {
  const name = job.name ?? (job.id ? `Job ${job.id}` : "A job that GitHub only counts");
  const question = job.run ? job.url : job.id;
  return question ? html("button", { class: "clip link", "data-ask": question, title: name }, name) : clipped(name);
}

/** @param {Page<unknown>} page */
export const pageCount = ({ total, items }) =>
  total > items.length ? `first ${number(items.length)} of ${number(total)}` : total > 0 && number(total);

/** @param {Verdict} verdict */
export const notice = ({ message, fix }) =>
  html("p", { class: "notice" }, html("b", {}, ...sentence(message), ". "), ...sentence(fix), ".");

/** @type {(all: Pool[], chosen: string) => Child} */
export function summary(all, chosen) {
  if (chosen) return html("button", { class: "link", "data-pool": chosen }, `Showing only ${chosen}. Show all`);
  /** @param {"busy" | "waiting"} field */
  const total = (field) => number(all.reduce((sum, pool) => sum + pool[field], 0));
  const existing = all.filter((pool) => !pool.deleted);
  const unready = existing.filter((pool) => !pool.ready).length;
  const parts = [
    existing.length > 0 && (unready ? `${unready} of ${existing.length} not ready` : "all ready"),
    existing.length < all.length && `${all.length - existing.length} deleted`,
    `${total("busy")} running`,
    `${all.some((pool) => pool.queueUnknown) ? "at least " : ""}${total("waiting")} waiting`,
  ];
  return all.length > 0 && parts.filter(Boolean).join(" · ");
}

/** @type {(all: Pool[], chosen: string, expanded: boolean) => Child[]} */
export function pools(all, chosen, expanded) {
  if (all.length === 0) {
    return [html("div", { class: "panel" }, empty("No pools yet. Apply a RunnerPool, and it appears here."))];
  }
  const isCut = all.length > POOLS_SHOWN;
  // Cards keep their places, unless one with a problem could be out of sight.
  const isFine = (/** @type {Pool} */ pool) => Number(pool.ready && !pool.queueUnknown);
  const ordered = isCut ? [...all].sort((a, b) => isFine(a) - isFine(b)) : all;
  const cards = ordered.slice(0, expanded ? undefined : POOLS_SHOWN).map((pool) => card(pool, pool.pool === chosen));
  const more = expanded ? "Show fewer" : `Show all ${number(all.length)} pools`;
  return [html("ul", { class: "cards" }, ...cards), isCut && html("button", { class: "link more", "data-expand": 1 }, more)];
}

/** @type {(pool: Pool, isChosen: boolean) => Element} */
function card(pool, isChosen) {
  /** @type {(value: string, name: string, kind?: string) => Element} */
  const figure = (value, name, kind) =>
    html("div", {}, html("dt", { class: kind && `dot ${kind}` }, name), html("dd", { class: value === "0" && "zero" }, value));
  const live = pool.busy + pool.idle + pool.starting;
  const needsWords = ["warn", "bad"].includes(tone(pool.reason));
  return html(
    "li",
    { class: `panel card ${tone(pool.reason)}`, "data-key": pool.pool },
    html(
      "div",
      { class: "title" },
      html("button", { class: "clip", "data-pool": pool.pool, "aria-pressed": String(isChosen) }, pool.pool),
      badge(pool.reason),
    ),
    html(
      "dl",
      {},
      figure(number(pool.waiting) + (pool.queueUnknown ? "+?" : ""), "waiting", "waiting"),
      figure(number(pool.starting), "starting", "starting"),
      figure(number(pool.idle), "idle", "idle"),
      figure(number(pool.busy), "busy", "busy"),
    ),
    meter(pool, Math.max(pool.maxRunners ?? 0, live, 1)),
    html(
      "p",
      { class: "foot" },
      pool.deleted
        ? html("b", {}, "Deleted")
        : html("span", {}, pool.maxRunners !== null && `${number(live)} of ${number(pool.maxRunners)} runners`),
      html("span", {}, pool.oldestWaitSeconds !== null && `oldest wait ${span(pool.oldestWaitSeconds)}`),
    ),
    needsWords && html("p", { class: "words", title: pool.message }, ...sentence(pool.message)),
    needsWords && html("p", { class: "words faint", title: pool.fix }, ...sentence(pool.fix)),
    ...pool.warnings.map(({ reason, message, fix }) =>
      html("p", { class: "words warning", title: `${message}. Fix: ${fix}` }, html("b", {}, reason), ": ", ...sentence(message)),
    ),
    pool.prewarm && forecast(pool.prewarm),
    pool.revisions.length > 1 && revisions(pool),
    pool.failedStart && failedStart(pool.failedStart, false),
    ...pool.risks.map(risk),
  );
}

/** A row for each limit that pools share. @param {Limit[]} all */
export function limits(all) {
  const rows = all.map(({ kind, name, resource, hard, used, usedByOthers, pools, line, isFromRefusal }) => {
    const isBytes = /memory$|storage$|hugepages-/.test(resource);
    /** @param {number} amount */
    const show = (amount) => (isBytes ? `${+(amount / 2 ** 30).toFixed(2)}Gi` : String(amount));
    const users = pools.map((user) => `${user.pool} ${show(user.used)}`);
    if (usedByOthers > 0) users.push(`other workloads ${show(usedByOthers)}`);
    const title = kind === "Admission" ? `Admission rule for ${name}` : name + (isFromRefusal ? " (as last refused)" : "");
    const cells = [title, resource, `${show(used)} of ${show(hard)}`, users.join(", "), line.join(", ")];
    return row(`${kind} ${name} ${resource}`, ...cells.map((text) => [clipped(text)]));
  });
  return table("limits", ["Quota", "Resource", "Used", "Used by", "In line"], rows);
}

/** Why each warm runner is there, and how well that has worked. @param {Forecast} forecast */
function forecast({ warm, hitRate, meanWaitSeconds, idleSecondsPerJob, targetWaitSeconds }) {
  /** @param {WarmGroup} group */
  const purpose = ({ reason, repository, job, dueInSeconds }) => {
    if (reason === "HourOfWeek") return ["the jobs that usually come at this hour"];
    if (reason === "RecentActivity") return ["more jobs like the recent ones"];
    const due = dueInSeconds ? `in ${span(dueInSeconds)}` : "now";
    return ["the jobs that follow ", html("code", {}, job ?? ""), `${repository ? ` in ${repository}` : ""}, due ${due}`];
  };
  const score =
    hitRate !== null &&
    `${Math.round(100 * hitRate)}% found a runner online · mean wait ${span(meanWaitSeconds ?? 0)}, ` +
      `target ${span(targetWaitSeconds)} · ${span(idleSecondsPerJob ?? 0)} idle per job`;
  return html(
    "div",
    { class: "rollout", "data-key": "forecast" },
    html("p", {}, html("b", {}, "Prewarm"), warm.length === 0 && " expects no job soon"),
    ...warm.slice(0, WARM_GROUPS_SHOWN).map((group) => html("p", {}, `${number(group.runners)} for `, ...purpose(group))),
    warm.length > WARM_GROUPS_SHOWN && html("p", { class: "faint" }, "And more in startline status"),
    score && html("p", { class: "faint" }, score),
  );
}

/** A column for each revision, so that they can be compared. @param {Pool} pool */
function revisions({ revisions: all, rollout }) {
  const shown = all.slice(0, REVISIONS_SHOWN);
  /** @type {(name: string, value: (revision: Revision) => Child) => Element} */
  const line = (name, value) => row(name, [name], ...shown.map((revision) => [value(revision)]));
  /** @param {Revision} revision */
  const failed = ({ jobsFailed, jobsSucceeded }) =>
    number(jobsFailed) + (jobsFailed > 0 ? ` (${Math.round((100 * jobsFailed) / (jobsFailed + jobsSucceeded))}%)` : "");
  const rows = [
    line("Revision", ({ revision }) => clipped(revision, "mono")),
    // The end of an image's name is where two of them differ.
    line("Image", ({ image }) => html("span", { class: "clip", title: image }, image.split(/[/:]/).at(-1))),
    line("Share", ({ percent }) => `${percent}%`),
    line("Runners", ({ runners }) => number(runners)),
    line("Failed starts", ({ failedStarts }) => number(failedStarts)),
    line("Jobs succeeded", ({ jobsSucceeded }) => number(jobsSucceeded)),
    line("Jobs failed", failed),
    line("Cancelled", ({ jobsCancelled }) => number(jobsCancelled)),
  ];
  return html(
    "div",
    { class: "rollout", "data-key": "revisions" },
    // A failure is among the warnings already.
    rollout && rollout.progress !== "RolloutFailed" && html("p", {}, ...sentence(rollout.message)),
    table("revisions", ["Role", ...shown.map(({ role }) => role)], rows),
    all.length > shown.length && html("p", { class: "faint" }, `And ${all.length - shown.length} more in startline status`),
  );
}

/** One line, which opens to give the container's last lines. @type {(failed: FailedStart, isOpen: boolean) => Element} */
function failedStart({ runner, revision, container, time, message, lines, unavailable }, isOpen) {
  const nothing = unavailable ? `its output is unavailable, because ${unavailable}` : "it printed nothing";
  return html(
    "details",
    { class: "failed", "data-key": "failed start", open: isOpen && "open" },
    html("summary", {}, "Failed start at ", clock(time), ", container ", html("b", {}, container)),
    html("p", {}, ...sentence(message)),
    html("p", { class: "faint" }, "Runner ", html("code", {}, runner), ", revision ", html("code", {}, revision)),
    lines.length > 0
      ? html("pre", { class: "mono", tabindex: 0 }, html("samp", {}, lines.join("\n")))
      : html("p", { class: "faint" }, ...sentence(nothing)),
  );
}

/** One line, which opens to give the details. @param {Risk} risk */
const risk = ({ name, accepted, message, fix }) =>
  html(
    "details",
    { class: "risk", "data-key": name },
    html("summary", {}, "Risk ", html("b", {}, name), accepted ? ", accepted" : ", not accepted"),
    html("p", {}, ...sentence(message)),
    html("p", { class: "faint" }, ...sentence(fix)),
  );

/** @type {(pool: Pool, whole: number) => Element} */
function meter({ busy, idle, starting }, whole) {
  /** @type {(kind: string, x: number, width: number) => Element} */
  const bar = (kind, x, width) => svg("rect", { class: kind, x, width, height: 1 });
  return svg(
    "svg",
    { class: "meter", viewBox: `0 0 ${whole} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    bar("busy", 0, busy),
    bar("idle", busy, idle),
    bar("starting", busy + idle, starting),
  );
}

/** @type {(all: Pool[], now: string) => Element} */
export function sources(all, now) {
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
export function jobs({ jobs, pools, time }, isFiltered) {
  const none = pools.some((pool) => pool.queueUnknown)
    ? "No waiting job is known, but a saturated pool may have a queue that only GitHub sees."
    : "No job is waiting.";
  if (jobs.total === 0) return empty(isFiltered ? "No waiting job matches." : none);
  return jobTable(jobs, "Waited", time);
}

/** @type {(jobs: Page<ListedJob>, ageHeading: string, now: string) => Element} */
export function jobTable(jobs, ageHeading, now) {
  const rows = jobs.items.map(({ job, pool, since, reason, message }) =>
    row(
      `${job.id ?? since}`,
      [jobName(job), clipped(job.repository, "faint")],
      [clipped(pool ?? "none", pool ? "" : "zero")],
      [age(since, now)],
      [badge(reason)],
      [html("span", { class: "words faint", title: message }, ...sentence(message))],
    ),
  );
  return table("jobs", ["Job", "Pool", ageHeading, "Reason", "Evidence"], rows);
}

/** @type {(activity: Activity, isFiltered: boolean) => Element} */
export function runners({ runners, time }, isFiltered) {
  if (runners.total === 0) return empty(isFiltered ? "No runner matches." : "No runners. They start when jobs come.");
  const rows = runners.items.map(({ name, state, since, snag, job }) =>
    row(
      name,
      [clipped(name, "mono")],
      [html("span", { class: `dot ${state}` }, state)],
      [age(since, time)],
      job?.name ? [jobName(job)] : [clipped(snag, "faint")],
    ),
  );
  return table("runners", ["Runner", "State", "For", "Job"], rows);
}

/** @param {Activity} activity */
export function repairs({ repairs, time: now }) {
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

/** @param {Explanation} explanation */
export function answer(explanation) {
  const { reason, message, fix, job, pool, runner, firstReportedBy, severalPools, timeline = [], others = [] } = explanation;
  const title = job && [job.name, job.repository].filter(Boolean).join(" in ");
  const link = job?.url && /^https?:\/\//.test(job.url) && html("a", { href: job.url, rel: "noreferrer" }, title);
  /** @type {[string, Child][]} */
  const facts = [
    ["Job", link || title],
    ["Labels", job?.labels.join(", ")],
    ["Pool", pool],
    ["Runner", runner],
    ["First seen by", firstReportedBy && { webhook: "a webhook", scaleSet: "the scale set" }[firstReportedBy]],
  ];
  const given = facts.filter(([, value]) => value);
  const moments = timeline.map(({ time, event }) => html("li", {}, html("time", {}, clock(time)), ...sentence(event)));
  const siblings = others.map((other) => html("li", {}, jobName(other.job), badge(other.reason)));
  return html(
    "section",
    { class: `panel answer ${tone(reason)}`, "aria-label": "Answer" },
    html(
      "div",
      {},
      badge(reason),
      html("p", { class: "message" }, ...sentence(message)),
      html("p", { class: "faint" }, ...sentence(fix)),
      severalPools && html("p", { class: "several" }, ...sentence(severalPools.message)),
      severalPools && html("p", { class: "faint" }, ...sentence(severalPools.fix)),
      explanation.failedStart && failedStart(explanation.failedStart, true),
    ),
    given.length > 0 &&
      html("dl", {}, ...given.flatMap(([name, value]) => [html("dt", {}, name), html("dd", { class: "clip" }, value)])),
    moments.length > 0 && html("ol", { "aria-label": "Timeline" }, ...moments),
    siblings.length > 0 && html("ul", { "aria-label": "The run's other jobs" }, ...siblings),
    html("button", { class: "close", "data-close": 1, "aria-label": "Close the answer" }, "×"),
  );
}

/** @param {Fault[]} all */
export function faults(all) {
  const buttons = all.map(({ name, title, active }) =>
    html("button", { "data-fault": name, "aria-pressed": String(active) }, ...sentence(title)),
  );
  const intro = html("p", {}, html("b", {}, "Demo. "), "Break something and watch the repair, or slow the nodes and prewarm:");
  return all.length > 0 && html("section", { class: "faults", "aria-label": "Faults" }, intro, ...buttons);
}
