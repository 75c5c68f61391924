// The console's JSON, as `report.rs`, `activity.rs`, `recent.rs` and `history` write it.

export interface Verdict {
  reason: string;
  message: string;
  fix: string;
}

export interface Counts {
  waiting: number;
  starting: number;
  idle: number;
  busy: number;
}

export interface Risk {
  name: string;
  accepted: boolean;
  message: string;
  fix: string;
}

export interface FailedStart {
  runner: string;
  revision: string;
  container: string;
  time: string;
  message: string;
  lines: string[];
  unavailable: string | null;
}

export interface Revision {
  role: "new" | "current" | "old";
  revision: string;
  image: string;
  percent: number;
  runners: number;
  failedStarts: number;
  jobsSucceeded: number;
  jobsFailed: number;
  jobsCancelled: number;
}

export interface WarmGroup {
  runners: number;
  reason: "PrecedingJob" | "HourOfWeek" | "RecentActivity";
  repository?: string | null;
  job?: string;
  dueInSeconds?: number;
}

export interface Forecast {
  warm: WarmGroup[];
  hitRate: number | null;
  meanWaitSeconds: number | null;
  idleSecondsPerJob: number | null;
  targetWaitSeconds: number;
  startupSeconds: number;
}

export interface Pool extends Verdict, Counts {
  prewarm: Forecast | null;
  pool: string;
  ready: boolean;
  level: Level;
  losses: { lastDay: Record<string, number>; rerun: number };
  deleted: boolean;
  saturated: boolean;
  queueUnknown: boolean;
  warnings: Verdict[];
  risks: Risk[];
  failedStart: FailedStart | null;
  rollout: { progress: string; message: string } | null;
  revisions: Revision[];
  oldestWaitSeconds: number | null;
  maxRunners: number | null;
  labels: string[];
  views: { webhook: number; scaleSet: number; webhookSetAside: number; scaleSetSetAside: number };
  expectsWebhooks: boolean;
  lastPoll: string | null;
}

export interface Job {
  id: number | null;
  run: number | null;
  repository: string | null;
  workflow: string | null;
  name: string | null;
  labels: string[];
  url: string | null;
}

export interface ListedJob extends Verdict {
  job: Job;
  pool: string | null;
  runner: string | null;
  since: string;
}

export interface Page<T> {
  total: number;
  items: T[];
}

export interface Limit {
  kind: "ResourceQuota" | "Installation" | "Admission";
  name: string;
  resource: string;
  hard: number;
  used: number;
  usedByOthers: number;
  pools: { pool: string; used: number }[];
  line: string[];
  isFromRefusal: boolean;
}

export interface Activity {
  version: string;
  time: string;
  pools: Pool[];
  limits: Limit[];
  jobs: Page<ListedJob>;
  uncounted: number;
  health: { level: Level; headline: string; problems: Problem[] };
  refused: Page<ListedJob>;
  lost: Page<ListedJob>;
  runners: Page<{ name: string; pool: string; state: string; since: string; snag: string | null; job: Job | null }>;
  repairs: Page<{ time: string; pool: string; kind: string; detail: string; runner: string | null; job: number | null }>;
}

export interface Explanation extends Verdict {
  job?: Job | null;
  pool?: string | null;
  runner?: string | null;
  firstReportedBy?: "webhook" | "scaleSet" | null;
  severalPools?: { message: string; fix: string } | null;
  failedStart?: FailedStart | null;
  timeline?: { time: string; event: string }[];
  others?: { job: Job; reason: string; conclusion: string | null }[];
  ahead?: number | null;
  conclusion?: string | null;
  lost?: string | null;
  rerun?: { state: string; attempt: number | null } | null;
  finished?: FinishedJob | null;
}

export interface Sample extends Counts {
  time: number;
  oldestWaitSeconds: number;
  forecast: number;
  came: number;
}

export interface Fault {
  name: string;
  title: string;
  active: boolean;
}

export type Level = "good" | "warning" | "critical";

export interface Problem extends Verdict {
  level: Level;
  pools: string[];
}

export interface Coverage {
  since: string;
  gaps: { since: string; until: string; cause: string }[];
  generatedUntil: string | null;
  backend: string;
}

export interface FinishedJob {
  id: number | null;
  run: number | null;
  attempt: number | null;
  repository: string | null;
  workflowFile: string | null;
  name: string | null;
  pool: string | null;
  runner: string | null;
  node: string | null;
  endedAt: string | null;
  conclusion: string | null;
  waitSeconds: number | null;
  waitedFor: string | null;
  runSeconds: number | null;
  lost: string | null;
  requests: Record<string, number> | null;
  peakMemoryGib: number | null;
  meanCpu: number | null;
  noUsage: string | null;
  cost: number | null;
}

export interface JobsPage {
  coverage: Coverage;
  jobs: FinishedJob[];
  next: string | null;
}

export interface Waits {
  key: string;
  jobs: number;
  medianSeconds: number | null;
  p95Seconds: number | null;
  causes: { reason: string }[];
}

export interface WaitsReport {
  rows: Waits[];
  rowsLeftOut: number;
  total: Waits;
}

export interface Amount {
  cpuSeconds: number;
  cost: number | null;
}

export interface CostReport {
  coverage: Coverage;
  rows: (Amount & { key: string; jobs: number })[];
  startup: Amount;
  idle: Amount;
  lost: Amount;
  total: Amount;
}
