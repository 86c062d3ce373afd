# Starts one of the chart's sentinels, in its data directory. Its volume remembers the primary while all pods are down.
set -e
. "$(dirname "$0")/common.sh"
umask 077 # The file holds the password.

# A sentinel's id follows from its name, so one that returns with an empty volume is not counted as a fourth.
id_of() { printf %s "$1" | sha256sum | cut -c1-40; }

# What the sentinel has learned is kept. Its settings are written anew, so that an upgrade can change them.
learned() {
  if [ -s sentinel.conf ] && ! first_runs_alone; then
    grep '^sentinel monitor ' sentinel.conf
    grep -E '^sentinel (config-epoch|leader-epoch|current-epoch|known-replica) ' sentinel.conf || true
  else
    primary=$(running_primary)
    echo "sentinel monitor $GROUP ${primary:-$FIRST_HOST} $REDIS_PORT 2"
  fi
}

{
  cat <<END
port $SENTINEL_PORT
$(login_rule)
sentinel resolve-hostnames yes
sentinel announce-hostnames yes
sentinel announce-ip $OWN_HOST
sentinel myid $(id_of "$OWN_HOST")
sentinel sentinel-pass $(quoted_password)
$(learned)
sentinel auth-pass $GROUP $(quoted_password)
sentinel down-after-milliseconds $GROUP 5000
sentinel failover-timeout $GROUP 10000
sentinel parallel-syncs $GROUP 2
END
  for peer in $SENTINEL_HOSTS; do
    [ "$peer" = "$OWN_HOST" ] || echo "sentinel known-sentinel $GROUP $peer $SENTINEL_PORT $(id_of "$peer")"
  done
} >sentinel.new
sync sentinel.new
mv sentinel.new sentinel.conf
exec redis-server sentinel.conf --sentinel
