#!/bin/sh
# Starts a language worker whenever the host asks, in any image that has a shell. Leaving restarts
# to the kubelet would cost its crash back-off.
#
#   launcher.sh [WORKER COMMAND...]
#
# FUNCYARD_SLOT is a directory shared with the host, which writes the script `start` there and
# sends a run's number down the pipe `orders`. The pipe `events` answers with "ready",
# "started RUN PID" and "exited RUN STATUS". A new host sends "hello", and is answered "attached".
# FUNCYARD_WORKER_DIRECTORY, if set, holds a worker that speaks FunctionRpc.
slot=${FUNCYARD_SLOT:?}
mkdir -p "$slot"
mkfifo "$slot/orders" "$slot/events" 2>/dev/null # the host may have made them
rm -f "$slot/attached" "$slot/pid"
[ ! -e /usr/share/zoneinfo/UTC ] || : >"$slot/has-time-zones" # or else the host supplies them
if [ -n "${FUNCYARD_WORKER_DIRECTORY:-}" ]; then
    cp "$FUNCYARD_WORKER_DIRECTORY/worker.config.json" "$slot/" || exit 1
    printf %s "$FUNCYARD_WORKER_DIRECTORY" >"$slot/directory"
fi

run_worker() {
    sh "$slot/start" "$@" </dev/null 4>&- &
    echo $! >"$slot/pid"
    echo "started $run $!" >&4
    wait $! 2>/dev/null
    status=$?
    rm -f "$slot/pid"
    echo "exited $run $status" >&4
}

end_worker() {
    # An empty file means that it is only starting.
    while [ -f "$slot/pid" ] && [ ! -s "$slot/pid" ] && kill -0 $! 2>/dev/null; do sleep 0.01; done
    [ ! -f "$slot/pid" ] || kill -KILL "$(cat "$slot/pid")" 2>/dev/null
    wait
    rm -f "$slot/pid"
}

serve_host() {
    : >"$slot/attached"
    echo ready >&4
    while read -r run; do # ends when the host does, unless the next has opened the pipe by then
        end_worker
        if [ "$run" = hello ]; then
            echo attached >&4
        else
            : >"$slot/pid"
            run_worker "$@" &
        fi
    done
    end_worker
    rm -f "$slot/attached"
}

while [ -p "$slot/orders" ]; do
    (serve_host "$@" <"$slot/orders" 4>"$slot/events")
done &
serving=$!

# A pod's containers all get SIGTERM at once, but the host needs its workers while it drains.
trap : TERM
wait $serving
while [ -e "$slot/attached" ]; do sleep 0.1; done
kill $serving 2>/dev/null
exit 0
