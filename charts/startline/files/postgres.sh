#!/bin/sh
# Starts the history's PostgreSQL. The controller's user owns one database, and the superuser can connect only from inside the pod.
set -eu

# Runs the SQL on standard input. A failed statement is not logged, because it may hold the password.
run_sql() { # DIRECTORY
  postgres --single -j -D "$1" -c exit_on_error=on -c log_min_error_statement=panic postgres >/dev/null
}

# It is made under another name, so that an interrupted first start leaves nothing that looks finished.
if [ ! -d "$PGDATA" ]; then
  rm -rf "$PGDATA.new"
  initdb -D "$PGDATA.new" --username postgres --encoding UTF8 --locale C --auth reject
  printf 'local all all trust\nhost startline all all scram-sha-256\n' >"$PGDATA.new/pg_hba.conf"
  printf 'CREATE ROLE startline LOGIN;\n\nCREATE DATABASE startline OWNER startline;\n' | run_sql "$PGDATA.new"
  sync
  mv "$PGDATA.new" "$PGDATA"
fi
# Kubernetes may have opened the directory to its group, which PostgreSQL refuses.
chmod 700 "$PGDATA"
# A StatefulSet never runs two pods at once, so this is left from a crash, and its process id means nothing here.
rm -f "$PGDATA/postmaster.pid"
# The volume outlives the Secret, so the password is set at every start.
{
  printf "ALTER ROLE startline PASSWORD '"
  printf %s "$STARTLINE_PASSWORD" | sed "s/'/''/g"
  printf "';\n"
} | run_sql "$PGDATA"

# Parallel queries would need more shared memory than a container has.
exec postgres -c 'listen_addresses=*' -c unix_socket_directories=/var/run/postgresql \
  -c max_parallel_workers_per_gather=0 -c work_mem=32MB -c max_wal_size=256MB
