-- A released migration never changes: add another. `Dialect::translate` adapts this one to each database.
-- Times are whole seconds since 1970, as GitHub and Kubernetes give them.

-- One row for each runner's pod, with its job, and one for each job that had no runner of ours.
CREATE TABLE startline_records (
    id TEXT PRIMARY KEY,
    -- 1: an import. 2: a webhook about another runner. 3: one of our pools.
    source BIGINT NOT NULL,
    has_job BIGINT NOT NULL,

    job_id BIGINT,
    run_id BIGINT,
    attempt BIGINT,
    repository TEXT,
    workflow TEXT,
    workflow_file TEXT,
    name TEXT,
    labels TEXT,
    conclusion TEXT,
    created_at BIGINT,
    delivered_at BIGINT,
    approved_at BIGINT,
    assigned_at BIGINT,
    started_at BIGINT,
    ended_at BIGINT,
    waited_for TEXT,
    lost TEXT,
    lost_detail TEXT,
    refusal TEXT,

    runner TEXT,
    namespace TEXT,
    pool TEXT,
    node TEXT,
    revision TEXT,
    pod_created_at BIGINT,
    ready_at BIGINT,
    pod_ended_at BIGINT,
    -- The period in which a leader last saw the pod, and whether its end is only that period's end.
    period TEXT,
    end_is_estimate BIGINT,

    cpu DOUBLE PRECISION,
    memory_gib DOUBLE PRECISION,
    other_requests TEXT,
    job_pod_cpu DOUBLE PRECISION,
    job_pod_memory_gib DOUBLE PRECISION,
    job_pod_other_requests TEXT,
    -- Null until the job pods have ended. They are then taken to last as long as the job.
    job_pod_seconds DOUBLE PRECISION,
    peak_memory_gib DOUBLE PRECISION,
    mean_cpu DOUBLE PRECISION,
    no_usage TEXT,

    -- The one time that decides which period a row belongs to. Null until its job or its pod has ended.
    counted_at BIGINT GENERATED ALWAYS AS (COALESCE(ended_at, pod_ended_at)) STORED,
    wait_seconds BIGINT GENERATED ALWAYS AS (
        CASE WHEN started_at - COALESCE(approved_at, created_at) < 0 THEN 0
        ELSE started_at - COALESCE(approved_at, created_at) END
    ) STORED,
    pod_seconds BIGINT GENERATED ALWAYS AS (
        GREATEST(0, COALESCE(COALESCE(pod_ended_at, ended_at) - pod_created_at, 0))
    ) STORED,
    -- Start-up and job lie within the pod's life and never overlap, whatever GitHub's clock says. The rest is idle.
    startup_seconds BIGINT GENERATED ALWAYS AS (
        CASE WHEN pod_created_at IS NULL OR COALESCE(pod_ended_at, ended_at) IS NULL THEN 0
        ELSE GREATEST(0, LEAST(
            COALESCE(ready_at, pod_ended_at, ended_at),
            COALESCE(started_at, pod_ended_at, ended_at),
            COALESCE(pod_ended_at, ended_at)
        ) - pod_created_at) END
    ) STORED,
    job_seconds BIGINT GENERATED ALWAYS AS (
        CASE WHEN has_job = 0 OR COALESCE(pod_ended_at, ended_at) IS NULL OR COALESCE(started_at, ready_at) IS NULL THEN 0
        ELSE GREATEST(0,
            LEAST(COALESCE(ended_at, pod_ended_at), COALESCE(pod_ended_at, ended_at))
            - GREATEST(COALESCE(started_at, ready_at), COALESCE(pod_created_at, started_at, ready_at))
        ) END
    ) STORED,
    -- Set for a pod that still exists or lived over an hour. A report divides its idle time between periods.
    long_lived_since BIGINT GENERATED ALWAYS AS (
        CASE WHEN pod_ended_at IS NULL OR pod_ended_at - pod_created_at > 3600 THEN pod_created_at END
    ) STORED
);

CREATE INDEX startline_records_by_time ON startline_records (counted_at);
CREATE INDEX startline_records_by_job ON startline_records (job_id) WHERE job_id IS NOT NULL;
CREATE INDEX startline_records_by_run ON startline_records (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX startline_records_long_lived ON startline_records (long_lived_since) WHERE long_lived_since IS NOT NULL;
CREATE INDEX startline_records_open ON startline_records (period) WHERE period IS NOT NULL AND pod_ended_at IS NULL;

-- What the records cover, and where they are known to be incomplete.
CREATE TABLE startline_periods (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    -- The installation that recorded it, or what was imported.
    origin TEXT NOT NULL,
    since BIGINT NOT NULL,
    until BIGINT NOT NULL,
    lost_rows BIGINT NOT NULL
);

-- The prices that a leader last had. The installation's have an empty pool.
CREATE TABLE startline_prices (
    pool TEXT PRIMARY KEY,
    prices TEXT NOT NULL
);

-- Lets an interrupted import go on where it stopped.
CREATE TABLE startline_imported_runs (
    run TEXT PRIMARY KEY,
    created_at BIGINT NOT NULL
);

-- The views are the public interface. Columns may be added to them, and none is renamed.
CREATE VIEW startline_jobs AS
SELECT
    CASE source WHEN 3 THEN 'pool' WHEN 2 THEN 'other' ELSE 'import' END AS source,
    job_id, run_id, attempt, repository, workflow, workflow_file, name AS job, labels, pool, runner, node, revision,
    TO_TIME(COALESCE(approved_at, created_at)) AS queued_at,
    TO_TIME(started_at) AS started_at,
    TO_TIME(counted_at) AS ended_at,
    conclusion, lost, waited_for, wait_seconds,
    job_seconds AS run_seconds,
    cpu + COALESCE(job_pod_cpu, 0) AS cpu_request,
    memory_gib + COALESCE(job_pod_memory_gib, 0) AS memory_request_gib,
    cpu * job_seconds + COALESCE(job_pod_cpu * COALESCE(job_pod_seconds, job_seconds), 0) AS cpu_seconds,
    memory_gib * job_seconds + COALESCE(job_pod_memory_gib * COALESCE(job_pod_seconds, job_seconds), 0) AS memory_gib_seconds,
    peak_memory_gib, mean_cpu, no_usage
FROM startline_records
WHERE has_job = 1 AND counted_at IS NOT NULL;

CREATE VIEW startline_runners AS
SELECT
    runner, namespace, pool, node, revision, has_job, job_id,
    TO_TIME(pod_created_at) AS created_at,
    TO_TIME(pod_ended_at) AS ended_at,
    cpu AS cpu_request,
    memory_gib AS memory_request_gib,
    other_requests, pod_seconds, startup_seconds,
    pod_seconds - startup_seconds - job_seconds AS idle_seconds,
    job_seconds
FROM startline_records
WHERE pod_created_at IS NOT NULL AND pod_ended_at IS NOT NULL;

CREATE VIEW startline_coverage AS
SELECT kind, origin, TO_TIME(since) AS since, TO_TIME(until) AS until, lost_rows
FROM startline_periods;
