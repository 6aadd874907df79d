#!/usr/bin/env bash
# Make a key, its certificate, and a Dask configuration that admits only those who hold that key.
set -euo pipefail

if [ $# -ne 1 ]; then
    echo "usage: $0 FOLDER (a new one, which every host sees at the same path)" >&2
    exit 2
fi

umask 077
# This refuses a folder that exists, whose key may be in use.
mkdir -- "$1"
cd -- "$1"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=ridgedask \
    -keyout key.pem -out cert.pem

folder=${PWD//\'/\'\'}
cat >dask.yaml <<YAML
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: '$folder/cert.pem'
      scheduler: &identity
        cert: '$folder/cert.pem'
        key: '$folder/key.pem'
      worker: *identity
      client: *identity
YAML
printf 'On every host: export DASK_CONFIG=%q\n' "$PWD/dask.yaml"
