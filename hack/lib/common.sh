# What every script here shares: paths, errors, waiting and daemons.

STATE_DIR=${SINGLETON_STATE_DIR:-/var/tmp/singleton-operator}
export CLUSTERS_DIR=$STATE_DIR/clusters
TOOLS=$STATE_DIR/tools
export PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

require_root() {
  [ "$(uname)" = Linux ] || die "the test cluster needs Linux; elsewhere, try: make demo ON=kind"
  [ "$EUID" = 0 ] || die "the test cluster needs root; try: sudo -E env \"PATH=\$PATH\" make ..."
}

await() { # CMD...: retry until it succeeds
  local deadline=$((SECONDS + 180))
  while ((SECONDS < deadline)); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.3
  done
  echo "${0##*/}: timed out on: $* (logs are in ${DIR:-$CLUSTERS_DIR})" >&2
  return 1
}

running() { [ -f "$DIR/$1.pid" ]; }

daemon() { # NAME HOST CMD...
  local name=$1 host=$2
  shift 2
  ! running "$name" || return 0
  env -u http_proxy -u https_proxy -u HTTP_PROXY -u HTTPS_PROXY \
    setsid nsenter --net="/run/netns/$CLUSTER-$host" "$@" </dev/null >>"$DIR/$name.log" 2>&1 &
  echo $! >"$DIR/$name.pid"
}

# A signal reaches the threads one by one, and the last of them still holds the process's files and ports.
all_threads_are() { # STATE PID
  ! grep -qs "^State:.[^$1]" /proc/"$2"/task/*/status
}

stop() { # NAME
  running "$1" || return 0
  local pid
  pid=$(<"$DIR/$1.pid")
  # The id may have been reused; our daemons carry the cluster's name in their environment.
  if grep -qzx "CLUSTER=$CLUSTER" "/proc/$pid/environ" 2>/dev/null; then
    kill -KILL "$pid"
    await all_threads_are Z "$pid"
  fi
  rm "$DIR/$1.pid"
}
