#!/bin/sh
# Save one of each kind of file with the release that $PYTHON has installed: save.sh VERSION
# The timings in inputs/ are made up. Each NAME.csv is the table that the release gave for NAME.yaml.
set -eu
cd "$(dirname "$0")" && mkdir "$1" && cd "$1"
costmodel() { "${PYTHON:-python}" -m costmodel "$@"; }

costmodel init
costmodel sweep study.yaml -o study.csv
costmodel sweep study.yaml -o study.parquet
costmodel sweep study.yaml --set algorithm=ring -o streamed/
costmodel measurements ../inputs/timings.csv -o measurements.csv
costmodel comms ../inputs/job.log --machine sip6 --study job.yaml
costmodel sweep job.yaml -o job.csv

costmodel calibrate ../inputs/timings.csv --machine ../inputs/cluster.yaml --no-held-out -o fitted.yaml
costmodel calibrate ../inputs/timings.csv --machine ../inputs/cluster.yaml --no-held-out -o freed.yaml \
    --free launch_latency --free node.bandwidth
for machine in fitted freed; do
    costmodel sweep ../inputs/check.yaml --set "machine=../$1/$machine.yaml" -o "$machine.csv"
done

if [ "$1" != 0.1.0 ]; then
    costmodel import ../inputs/network.yml ../inputs/system.json -o astra-machine.yaml --study astra.yaml
    costmodel sweep astra.yaml -o astra.csv
    costmodel import ../inputs/topo.xml --nodes 4 -o dump.yaml
    costmodel sweep ../inputs/check.yaml --set "machine=../$1/dump.yaml" --set 'group=[{ranks: 8}]' -o dump.csv
fi
