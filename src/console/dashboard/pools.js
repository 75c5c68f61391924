// A card for each pool.

/** @import { FailedStart, Forecast, Pool, Revision, Risk, WarmGroup } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { link } from "./address.js";
import { clock, html, number, span, svg } from "./dom.js";
import { LEVEL_TONES, badge, clipped, empty, outcome, row, sentence, table } from "./words.js";

const POOLS_SHOWN = 8;
const REVISIONS_SHOWN = 3;
const WARM_GROUPS_SHOWN = 4;

/** @type {(all: Pool[], chosen: string, expanded: boolean) => Child[]} */
export function pools(all, chosen, expanded) {
  if (all.length === 0) {
    return [html("div", { class: "panel" }, empty("No pools yet. Apply a RunnerPool, and it appears here."))];
  }
  const isCut = all.length > POOLS_SHOWN;
  // Cards keep their places, unless the chosen one or one with a problem could be out of sight.
  const rank = (/** @type {Pool} */ pool) => (pool.pool === chosen ? -1 : ["critical", "warning", "good"].indexOf(pool.level));
  const ordered = isCut ? [...all].sort((a, b) => rank(a) - rank(b)) : all;
  const cards = ordered.slice(0, expanded ? undefined : POOLS_SHOWN).map((pool) => card(pool, pool.pool === chosen));
  const more = expanded ? "Show fewer" : `Show all ${number(all.length)} pools`;
  return [html("ul", { class: "cards" }, ...cards), isCut && html("a", { class: "more", href: link({ all: expanded ? "" : "1" }) }, more)];
}

/** @type {(pool: Pool, isChosen: boolean) => Element} */
function card(pool, isChosen) {
  /** @type {(value: string, name: string, kind?: string) => Element} */
  const figure = (value, name, kind) =>
    html("div", {}, html("dt", { class: kind && `dot ${kind}` }, name), html("dd", { class: value === "0" && "zero" }, value));
  const live = pool.busy + pool.idle + pool.starting;
  const isRoutine = ["Ready", "RunnerStarting"].includes(pool.reason);
  const lost = Object.values(pool.losses.lastDay).reduce((sum, jobs) => sum + jobs, 0);
  return html(
    "li",
    { class: `panel card ${LEVEL_TONES[pool.level]}`, "data-key": pool.pool },
    html(
      "div",
      { class: "title" },
      html("a", { class: "clip", href: link({ pool: isChosen ? "" : pool.pool }), "aria-current": isChosen && "true" }, pool.pool),
      badge(pool.reason, isRoutine ? outcome(pool)[1] : LEVEL_TONES[pool.level]),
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
    // The top of the page has each problem once, with its fix. The chosen pool's own message may differ from that.
    !isRoutine && isChosen && html("p", { class: "words" }, ...sentence(pool.message)),
    ...pool.warnings.map(({ reason, message }) =>
      html("p", { class: "words warning", title: message }, html("b", {}, reason), ...(isChosen ? [": ", ...sentence(message)] : [])),
    ),
    lost > 0 && html("p", { class: "rollout faint" }, `${number(lost)} lost in the last day, ${number(pool.losses.rerun)} re-run`),
    pool.prewarm && forecast(pool.prewarm),
    pool.revisions.length > 1 && revisions(pool),
    pool.failedStart && failedStart(pool.failedStart, false),
    ...pool.risks.map(risk),
  );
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
export function failedStart({ runner, revision, container, time, message, lines, unavailable }, isOpen) {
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
