#!/bin/sh
# A fake runner for a container that has only busybox. FAKE_GITHUB_URL is the fake GitHub's address. If FAKE_JOB is set,
# that command is the job; the fake GitHub may also end the job itself.
#
# Like the real image, it exits 0 whatever happens to the job or the registration, and 143 when it is told to stop. A
# deprecated version exits 7, but only if ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE is 1.

# The job must not inherit the JIT config.
configuration=$ACTIONS_RUNNER_INPUT_JITCONFIG
unset ACTIONS_RUNNER_INPUT_JITCONFIG

# Debian's busybox crashes on wget's own timeout option.
ask() {
    timeout 10 wget -q -O - --post-data "$configuration" "$FAKE_GITHUB_URL/_fake/runner/$1"
}

trap 'ask stop >/dev/null; exit 143' TERM INT

step=connect
job=
while :; do
    answer=$(ask "$step")
    case $answer in
        exit) exit 0 ;;
        outdated) [ "${ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE:-}" = 1 ] && exit 7 || exit 0 ;;
        idle | busy)
            [ "$step" = connect ] && echo "Listening for Jobs"
            step=heartbeat
            ;;
    esac
    if [ "$answer" = busy ] && [ -n "${FAKE_JOB:-}" ] && [ -z "$job" ]; then
        sh -c "$FAKE_JOB" &
        job=$!
    fi
    sleep 1
    [ -z "$job" ] || kill -0 "$job" 2>/dev/null || step=finish
done
