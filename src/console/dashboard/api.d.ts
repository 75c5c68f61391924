// The console's JSON, as `report.rs`, `activity.rs` and `chart.rs` write it.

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
}

export interface Pool extends Verdict, Counts {
  prewarm: Forecast | null;
  pool: string;
  ready: boolean;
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
  refused: Page<ListedJob>;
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
  others?: { job: Job; reason: string }[];
}

export interface Sample extends Counts {
  time: number;
  oldestWaitSeconds: number;
}

export interface Fault {
  name: string;
  title: string;
  active: boolean;
}
