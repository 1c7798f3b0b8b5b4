# The cluster's address families. FAMILIES is `4`, `6`, `4 6` or `6 4`, and the first is the primary one.
# Addresses are written in IPv4 everywhere, and these functions translate them.
# shellcheck shell=bash

# in_family FAMILY: copies its input, with the lab's addresses in that family.
in_family() {
  if [ "$1" = 4 ]; then cat && return; fi
  sed -E 's|10\.244\.0\.0/16|fd00:244::/48|g; s|10\.244\.([0-9])\.0/24|fd00:244:0:\1::/64|g
    s|10\.96\.0\.0/16|fd00:96::/112|g; s|10\.96\.0\.10\b|fd00:96::a|g; s|10\.96\.0\.1\b|fd00:96::1|g; s|10\.96\.7\.([0-9])|fd00:96::7\1|g
    s|172\.30\.0\.([0-9]+)/24|fd00:30::\1/64|g; s|172\.30\.0\.|fd00:30::|g; s|203\.0\.113\.53|2001:db8::53|g'
}

# primary [TEXT]: the text, or else the input, with addresses of the primary family.
primary() {
  if (($#)); then primary <<<"$1"; else in_family "${FAMILIES%% *}"; fi
}

# each_family TEXT: a line for each family.
each_family() {
  for family in $FAMILIES; do in_family "$family" <<<"$1"; done
}

# all_families TEXT: the same, joined by commas.
all_families() {
  each_family "$1" | paste -sd ,
}

# ip_each ARGUMENT...: runs ip for each family.
ip_each() {
  for family in $FAMILIES; do in_family "$family" <<<"$*" | xargs ip "-$family"; done
}

# type_of ADDRESS: the type of record that holds it.
type_of() {
  if [[ $1 == *:* ]]; then echo AAAA; else echo A; fi
}

# with_port ADDRESS PORT
with_port() {
  if [[ $1 == *:* ]]; then echo "[$1]:$2"; else echo "$1:$2"; fi
}

# A new IPv6 address is of no use until it has been checked for duplicates, and the lab has none.
skip_duplicate_detection() {
  [[ $FAMILIES != *6* ]] || echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad >/dev/null
}
