#!/usr/bin/env bash
# on_avx512.sh PROGRAM ARGUMENT... runs it, beside the tests' data, on an emulated processor with AVX-512.
# qemu has none, so Bochs boots Linux on one.
set -euo pipefail
program=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
# shellcheck source=scripts/packages.sh
source scripts/packages.sh
need_apt bochs bochs-term bochsbios vgabios isolinux syslinux-common xorriso busybox-static cpio

data=$PWD/tests/data
rm -rf build/avx512
mkdir -p build/avx512/{disc,root/{dev,proc,tmp}}
cd build/avx512

apt-get -qq download "$(apt-cache depends linux-image-cloud-amd64 | grep -o 'linux-image-[0-9].*')"
dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >disc/linux
ldd "$program" | grep -o '/[^ ]*' | xargs cp -rL --parents -t root "$program" "$data" /bin/busybox
cat >root/init <<END
#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
/bin/busybox mount -t devtmpfs dev /dev
/bin/busybox grep -q avx512vl /proc/cpuinfo && ${program@Q} ${*@Q}
echo "exit status \$?"
/bin/busybox poweroff -f
END
chmod +x root/init
(cd root && find . | cpio -o -H newc --quiet) >disc/initrd

# Bochs 2.7 misreports the size of the compact form of saved registers, and Linux would then turn them all off.
echo 'default linux initrd=initrd console=ttyS0,115200 quiet mitigations=off clearcpuid=xsaves,xsavec,pku' >disc/isolinux.cfg
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc
xorrisofs -quiet -o disc.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table disc

echo continue | TERM=vt100 bochs -q -f /dev/null 'cpu: model=corei7_skylake_x, ips=200000000' 'memory: guest=2048, host=2048' \
  'ata0-master: type=cdrom, path=disc.iso, status=inserted' 'boot: cdrom' 'com1: enabled=1, mode=file, dev=console.txt' \
  'display_library: term' 'speaker: enabled=0' 'sound: driver=dummy' 'log: bochs.log' >screen.txt 2>&1 || true
cat console.txt
grep -q '^exit status 0' console.txt
