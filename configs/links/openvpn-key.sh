#!/bin/sh
# Make this end's key and certificate in the current folder, and print the fingerprint that the other end needs.
set -eu
[ -e link.key ] || openssl req -x509 -noenc -days 3650 -subj /CN=link -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -keyout link.key -out link.crt 2>/dev/null
openssl x509 -noout -fingerprint -sha256 -in link.crt | cut -d = -f 2
