// One job's page: why it waits or how it ended, its timeline, and what it cost and used.

/** @import { Explanation, FinishedJob } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { link } from "./address.js";
import { dateAndTime, html, money, span } from "./dom.js";
import { failedStart } from "./pools.js";
import { badge, jobName, outcome, sentence } from "./words.js";

/** @type {Record<string, string>} */
const NO_USAGE = {
  TooShort: "It ended before it could be sampled",
  NoMetrics: "The cluster gave no metrics for it",
  PartlySampled: "Only a part of it was sampled",
};

/** @param {Explanation} explanation */
export function answer(explanation) {
  const { message, fix, job, pool, runner, severalPools, finished, timeline = [], others = [] } = explanation;
  const [state, tone] = outcome(explanation);
  const title = job && [job.name, job.repository].filter(Boolean).join(" in ");
  const isLink = job?.url && /^https?:\/\//.test(job.url);
  /** @type {[string, Child][]} */
  const facts = [
    ["Workflow", finished?.workflowFile ?? job?.workflow],
    ["Attempt", (finished?.attempt ?? 1) > 1 && finished?.attempt],
    ["Labels", job?.labels.join(", ")],
    ["Pool", pool ?? finished?.pool],
    ["Runner", runner],
    ["Jobs ahead", explanation.ahead],
    ["First seen by", explanation.firstReportedBy && { webhook: "a webhook", scaleSet: "the scale set" }[explanation.firstReportedBy]],
    ...(finished ? record(finished) : []),
  ];
  const given = facts.filter(([, value]) => value);
  const start = Date.parse(timeline[0]?.time);
  const moments = timeline.map(({ time, event }, index) =>
    html(
      "li",
      {},
      html("time", { datetime: time }, dateAndTime(time)),
      html("span", {}, ...sentence(event), index > 0 && html("span", { class: "faint" }, ` +${span((Date.parse(time) - start) / 1000)}`)),
    ),
  );
  const siblings = others.map((other) => html("li", {}, jobName(other.job), badge(...outcome(other))));
  return html(
    "section",
    { class: `panel answer ${tone}`, "aria-label": "Answer" },
    html(
      "div",
      { class: "verdict" },
      html("h2", { class: "name" }, badge(state, tone), " ", isLink ? html("a", { href: job.url, rel: "noreferrer" }, title || "The job at GitHub") : title),
      html("p", { class: "message" }, ...sentence(message)),
      fix !== "nothing to do" && html("p", { class: "faint" }, ...sentence(fix)),
      severalPools && html("p", { class: "several" }, ...sentence(severalPools.message)),
      severalPools && html("p", { class: "faint" }, ...sentence(severalPools.fix)),
      explanation.failedStart && failedStart(explanation.failedStart, true),
      explanation.rerun?.attempt && job?.run && html("a", { href: link({ job: job.url?.replace(/\/job\/\d+$/, "") ?? String(job.run) }) }, "See the run's latest attempt"),
    ),
    given.length > 0 && html("dl", {}, ...given.flatMap(([name, value]) => [html("dt", {}, name), html("dd", { class: "name" }, value)])),
    moments.length > 0 && html("ol", { "aria-label": "Timeline" }, ...moments),
    siblings.length > 0 && html("ul", { "aria-label": "The run's other jobs" }, ...siblings),
    html("a", { class: "close", href: link({ job: "" }), "aria-label": "Close the answer" }, "×"),
  );
}

/** What history has about a job that has ended. @type {(job: FinishedJob) => [string, Child][]} */
function record({ node, waitSeconds, waitedFor, runSeconds, cost, requests, meanCpu, peakMemoryGib, noUsage }) {
  /** @type {(used: number | null, requested: number | undefined, unit: string) => Child} */
  const use = (used, requested, unit) => {
    const of = requested && `${+requested.toFixed(2)} ${unit}`;
    if (used === null) return of && `${of} requested`;
    const bar = requested && html("meter", { min: 0, max: requested, value: used, "aria-hidden": "true" });
    return html("span", {}, `${+used.toFixed(2)} ${of ? `of ${of} requested` : unit}`, bar || null);
  };
  return [
    ["Node", node],
    ["Waited", waitSeconds !== null && span(waitSeconds) + (waitedFor && waitedFor !== "Ready" ? `, mostly for ${waitedFor}` : "")],
    ["Ran for", runSeconds !== null && span(runSeconds)],
    ["Cost", cost !== null && money(cost)],
    [meanCpu === null ? "CPU" : "Mean CPU", use(meanCpu, requests?.cpu, "cores")],
    [peakMemoryGib === null ? "Memory" : "Peak memory", use(peakMemoryGib, requests?.memory, "GiB")],
    ["Use", noUsage && (NO_USAGE[noUsage] ?? noUsage)],
  ];
}
