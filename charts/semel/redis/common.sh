# Shared by redis.sh and sentinel.sh. REDISCLI_AUTH is the password of Redis and of the sentinels. REDIS_HOSTS and
# SENTINEL_HOSTS list each pod's own Service in order, and OWN_HOST is this pod's. With one replica they are unset.

: "${REDISCLI_AUTH:?the Redis password is empty}"
REDIS_PORT=6379
SENTINEL_PORT=26379
GROUP=semel
FIRST_HOST=${REDIS_HOSTS%% *}

# Run a command on HOST. A server that is away gives an empty answer.
ask_redis() { ask "$REDIS_PORT" "$@"; }
ask_sentinel() { ask "$SENTINEL_PORT" "$@"; }
ask() (
  port=$1 host=$2 && shift 2
  timeout 2 redis-cli -h "$host" -p "$port" --raw "$@" 2>/dev/null | tr -d '\r'
)

# The value of NAME in the output of INFO, or in an answer of alternating names and values.
info_field() { sed -n "s/^$1://p"; }
field() { sed -n "/^$1\$/{n;p;q;}"; }

answers() { [ -n "$(ask_redis "$1" ping)" ]; }
is_primary() { [ "$(ask_redis "$1" info replication | info_field role)" = master ]; }

running_primary() {
  for candidate in $REDIS_HOSTS; do
    if is_primary "$candidate"; then echo "$candidate" && return; fi
  done
}

# Whether the first pod still runs as the only replica. It then has the only current data, whatever other volumes hold.
first_runs_alone() {
  is_primary "$FIRST_HOST" && [ "$(ask_redis "$FIRST_HOST" config get replica-announce-ip)" = replica-announce-ip ]
}

# The password reaches no process list. As a digest or in hexadecimal escapes, it can hold any character.
login_rule() { printf 'user default on #%s ~* &* +@all\n' "$(printf %s "$REDISCLI_AUTH" | sha256sum | cut -c1-64)"; }
quoted_password() { printf '"%s"' "$(printf %s "$REDISCLI_AUTH" | od -An -v -tx1 | tr -d '\n' | sed 's/ /\\x/g')"; }
