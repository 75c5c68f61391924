// Finished jobs, from history.

/** @import { JobsPage } from "./api.js" */
/** @import { View } from "./address.js" */
/** @import { Child } from "./dom.js" */
import { link } from "./address.js";
import { dateAndTime, html, money, span } from "./dom.js";
import { badge, caveats, clipped, empty, jobLink, outcome, row, table } from "./words.js";

/** @type {(page: JobsPage, view: View) => Child[]} */
export function finished({ jobs, next, coverage }, { after, q, pool }) {
  const rows = jobs.map((job) =>
    row(
      `${job.runner} ${job.id}`,
      [jobLink(job, job.id ?? job.runner ?? job.run), clipped(job.workflowFile ?? job.repository, "faint")],
      [badge(...outcome(job))],
      [clipped(job.pool)],
      [job.endedAt && html("time", { datetime: job.endedAt }, dateAndTime(job.endedAt))],
      [job.waitSeconds !== null && span(job.waitSeconds), job.waitedFor !== "Ready" && clipped(job.waitedFor, "faint")],
      [job.runSeconds !== null && span(job.runSeconds)],
      [job.cost !== null && money(job.cost)],
    ),
  );
  const none = q || pool ? "No finished job of this period matches." : "No job has finished in this period.";
  const pages = [after && html("a", { href: link({ after: "" }) }, "Newest"), next && html("a", { href: link({ after: next }) }, "Older")];
  return [
    rows.length > 0 ? table("finished", ["Job", "Result", "Pool", "Ended", "Waited", "Ran", "Cost"], rows) : empty(none),
    (after || next) && html("p", { class: "pages" }, ...pages),
    caveats(coverage),
  ];
}
