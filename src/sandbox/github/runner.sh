#!/bin/sh
# Plays a runner in a container that has only busybox. SANDBOX_URL is the stand-in's address.
# With SANDBOX_JOB set, that command is the job; otherwise the stand-in decides when the job ends.

# Debian's busybox crashes on wget's own timeout option.
ask() {
    timeout 5 wget -q -O - --post-data "$ACTIONS_RUNNER_INPUT_JITCONFIG" "$SANDBOX_URL/_sandbox/runner/$1"
}

trap 'ask stop; exit 143' TERM INT

step=connect
while :; do
    answer=$(ask "$step")
    case $answer in
        exit) exit 0 ;;
        idle | busy)
            [ "$step" = connect ] && echo "Listening for Jobs"
            step=heartbeat
            ;;
    esac
    if [ "$answer" = busy ] && [ -n "${SANDBOX_JOB:-}" ]; then
        sh -c "$SANDBOX_JOB" &
        while kill -0 $! 2>/dev/null; do
            ask heartbeat >/dev/null
            sleep 1
        done
        step=finish
    else
        sleep 1
    fi
done
