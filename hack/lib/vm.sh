# Boots this host's own files under Debian's kernel and systemd, in QEMU.

KERNEL=$STATE_DIR/kernel

# Unpacked only, so that the host's boot loader is left alone.
unpack_kernel() {
  local package
  install_debs qemu-system-x86 busybox-static kmod cpio e2fsprogs systemd
  [ ! -d "$KERNEL/boot" ] || return 0
  package=$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2; exit }')
  install -d -m 777 "$KERNEL"
  (cd "$KERNEL" && apt-get download -qq "$package" && dpkg-deb -x ./*.deb . && rm ./*.deb)
  depmod -b "$KERNEL" "$(ls "$KERNEL/lib/modules")"
}

pack_initrd() { # DIRECTORY KERNEL-VERSION SCRIPT
  local root=$1/initrd module order=10
  mkdir -p "$root"/{bin,modules,dev,host,disk,system}
  cp /bin/busybox "$root/bin"
  while read -r module; do cp "$module" "$root/modules/$((order++)).ko"; done < <(
    modprobe -d "$KERNEL" -S "$2" -a --show-depends virtio_pci virtio_blk 9pnet_virtio 9p overlay crc32c_generic ext4 |
      awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
  )
  {
    declare -p PATH HOME "${!CARGO_@}" "${!RUSTUP_@}" "${!SINGLETON_@}" PROFILE | sed 's/^declare -[^ ]*/export/'
    echo "cd ${PWD@Q} && $3 && echo 'vm: passed'"
  } >"$root/job"
  printf '%s\n' '[Unit]' {Success,Failure}Action=poweroff-immediate \
    '[Service]' 'ExecStart=/bin/bash /job' StandardOutput=tty TasksMax=infinity >"$root/job.service"
  # Containers' snapshots cannot lie on an overlay, so the clusters are on the disk itself.
  install -m 755 /dev/stdin "$root/init" <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod \$module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t ext4 /dev/vda /disk
mkdir /disk/upper /disk/work /disk/clusters
mount -t overlay -o lowerdir=/host,upperdir=/disk/upper,workdir=/disk/work overlay /system
mkdir -p /system/lib/modules /system${CLUSTERS_DIR@Q}
mount --bind /disk/clusters /system${CLUSTERS_DIR@Q}
mount --bind /system${KERNEL@Q}/lib/modules /system/lib/modules
cp /job /system && cp /job.service /system/etc/systemd/system && : >/system/etc/fstab && rm -f /system/.dockerenv
exec switch_root /system /lib/systemd/systemd --unit=job.service --show-status=no
INIT
  (cd "$root" && find . | cpio -o -H newc --quiet) >"$1/initrd.img"
}

# The processor is emulated, so this works inside another virtual machine too.
run_in_vm() { # SCRIPT
  local version work status=0
  unpack_kernel
  version=$(ls "$KERNEL/lib/modules")
  work=$(mktemp -d)
  pack_initrd "$work" "$version" "$1"
  mkfs.ext4 -q "$work/disk" 16G >/dev/null
  timeout --foreground 1h qemu-system-x86_64 -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 8G -nodefaults -display none \
    -serial stdio -no-reboot -kernel "$KERNEL/boot/vmlinuz-$version" -initrd "$work/initrd.img" \
    -append "console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off" \
    -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$work/output" || true
  grep -q '^vm: passed' "$work/output" || status=1
  rm -r "$work"
  return $status
}
