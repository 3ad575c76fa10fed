# Images of real programs that start as their public images do, with no command in the pod. They are only in
# the test cluster's registry, so the nodes pull them.

pack_stock_images() { # DIRECTORY TEST-APP
  local out=$1 root=$1/root version
  unpack_deb nginx usr/sbin/nginx
  unpack_deb prometheus-pushgateway usr/bin/prometheus-pushgateway
  install_debs libcap2-bin

  # An entrypoint, a CMD, a STOPSIGNAL, and port 80 from a file capability.
  add_busybox "$root/nginx"
  add_program "$root/nginx" "$TOOLS/bin/nginx"
  mv "$root/nginx$TOOLS/bin/nginx" "$root/nginx/bin"
  setcap cap_net_bind_service=+ep "$root/nginx/bin/nginx"
  install -D -m 644 /dev/stdin "$root/nginx/etc/nginx/nginx.conf" <<'CONF'
pid /tmp/pid; error_log stderr notice; events {}
http {
  access_log off;
  client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
  server { listen 80; listen [::]:80; return 200 $hostname; }
}
CONF
  # The second tag is the one in docs/tutorial.md.
  for version in stock stable; do
    CONFIG='{"Cmd": ["-g", "daemon off;"], "StopSignal": "SIGQUIT"}' \
      TAR_OPTIONS='--xattrs --xattrs-include=security.capability --pax-option=delete=atime,delete=ctime' \
      pack_image "$out/nginx-$version.tar" "docker.io/library/nginx:$version" "$root/nginx" 101 nginx
  done

  # An entrypoint alone.
  add_busybox "$root/pushgateway"
  add_program "$root/pushgateway" "$TOOLS/bin/prometheus-pushgateway"
  mv "$root/pushgateway$TOOLS/bin/prometheus-pushgateway" "$root/pushgateway/bin/pushgateway"
  pack_image "$out/pushgateway.tar" docker.io/prom/pushgateway:stock "$root/pushgateway" 65534 /bin/pushgateway

  # A CMD alone.
  mkdir "$root/redis"
  add_program "$root/redis" /usr/bin/redis-check-rdb
  mv "$root"/redis/usr/bin/redis-{check-rdb,server}
  CONFIG='{"Cmd": ["redis-server", "--protected-mode", "no", "--save", ""]}' \
    pack_image "$out/redis.tar" docker.io/library/redis:stock "$root/redis" 999

  # Python with its standard library, for a server that is slow to start.
  install_debs python3
  local library
  library=$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')
  add_busybox "$root/python"
  add_program "$root/python" /usr/bin/python3
  tar -c -C / --exclude={test,config-*,idlelib,lib2to3,ensurepip,pydoc_data,distutils,unittest} "${library#/}" |
    tar -x -C "$root/python"
  # The image's files have no dates, so the compiled modules must not depend on them.
  /usr/bin/python3 -m compileall -q -f --invalidation-mode unchecked-hash -s "$root/python" -p / "$root/python$library"/{*.py,email,http,re,urllib,collections,encodings,html}
  pack_image "$out/python.tar" docker.io/library/python:stock "$root/python" "" python3

  install -D "$2" "$root/app/test-app"
  # shellcheck disable=SC2016 # for the kubelet to leave alone
  CONFIG='{"Cmd": ["cmd"], "StopSignal": "SIGUSR1"}' \
    pack_image "$out/app.tar" docker.io/library/test-app:stock "$root/app" "" /test-app 'entry$(WHO)'
  CONFIG='{"Env": ["S6_VERBOSITY=1"]}' pack_image "$out/s6.tar" docker.io/library/s6:stock "$root/app" "" /init
  rm -r "$root"
}
