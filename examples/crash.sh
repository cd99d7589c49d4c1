#!/bin/sh
# Stands in for a job whose host fails: at the first attempt, rank 1 kills its host's daemon.

if [ "$RLAUNCH_RANK" = 1 ] && [ "$RLAUNCH_ATTEMPT" = 0 ]; then
    kill -KILL "$PPID"
fi
sleep 2
echo "rank $RLAUNCH_RANK has finished attempt $RLAUNCH_ATTEMPT"
