# Runs as PID 1 of a host's new namespaces, in the host's folder, and becomes systemd.
# $1 is the base image and $2 the host's name.
mount --make-rprivate /
rm -rf work
mkdir -p upper work root docker
# Without "volatile", each shutdown would flush the machine's whole disk.
mount -t overlay overlay -o "volatile,lowerdir=$1,upperdir=upper,workdir=work" root
cd root

if [ ! -e ../prepared ]; then
	echo "$2" >etc/hostname
	echo "127.0.0.1 localhost $2" >etc/hosts
	: >etc/machine-id
	: >etc/resolv.conf
	rm -f var/lib/dbus/machine-id etc/ssh/ssh_host_*
	chroot . ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
	mkdir -p var/log/journal var/lib/docker
	# These would reach the shared kernel, the disk or a console.
	for unit in systemd-{sysctl,binfmt,modules-load,pstore,random-seed}.service systemd-journald-audit.socket \
		proc-sys-fs-binfmt_misc.{mount,automount} sys-kernel-{debug,tracing,config}.mount \
		{apt-daily,apt-daily-upgrade,fstrim,e2scrub_all}.timer e2scrub_reap.service \
		{console-getty,getty@,getty-static}.service; do
		ln -sf /dev/null "etc/systemd/system/$unit"
	done
	rm -f etc/systemd/system/multi-user.target.wants/{docker,containerd}.service # docker.socket starts them
	: >../prepared
fi

mount --bind ../docker var/lib/docker # Docker's overlays cannot sit on an overlay
mount -t tmpfs -o mode=755 tmpfs run
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup

mount -t proc proc proc
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
cat proc/sys/kernel/random/uuid >run/boot_id
mount --bind run/boot_id proc/sys/kernel/random/boot_id

mount -t tmpfs -o mode=755 tmpfs dev
while read -r name major minor; do mknod -m 666 "dev/$name" c "$major" "$minor"; done <<-END
	null 1 3
	zero 1 5
	full 1 7
	random 1 8
	urandom 1 9
	tty 5 0
END
mkdir dev/pts dev/shm
ln -s pts/ptmx dev/ptmx
mount -t devpts -o newinstance,ptmxmode=0666,mode=620,gid=5 devpts dev/pts

mkdir -p .machine
pivot_root . .machine
cd /
hash -r
umount --lazy /.machine
rmdir /.machine
mount --make-rshared / # unit sandboxes need it, and systemd leaves it to a container's manager
exec env -i container=testhost "PATH=$PATH" setpriv --bounding-set -sys_time,-sys_module,-sys_rawio /lib/systemd/systemd
