//go:build vm

package vm_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// The tenant's tools run on the node here, so each stack is made, put away again, and then
// left to the guest's own udev rules, as the labels that a virtual machine writes would be.
const tenantTools = `
array() { name=$1; shift; mdadm -q --create /dev/md/$name --run --homehost=vm --assume-clean --level=1 --force --raid-devices=$# "$@"; }
group() { vgcreate -qy -s 1m "$@" >&2; }
volume() { lvcreate -qy -Zn --monitor n "$@" >&2; }
fill() { { yes ` + disk.Canary + ` | tr -d '\n' || true; } | dd of=$1 bs=1M count=1 iflag=fullblock oflag=direct status=none; }
away() { udevadm settle; vgchange -qan "$@" >&2; rm -f /run/lvm/*_online/*; }
stop() { udevadm settle; for name; do mdadm -q --stop /dev/md/$name; done; }
arrive() { udevadm trigger --settle --action=add $(readlink -e "$@"); udevadm settle; }
`

func (r rig) tenant(script string, args ...string) {
	r.t.Helper()
	r.g.Run(r.t, tenantTools+"set -- "+strings.Join(args, " ")+"\n"+script)
}

// layers names the node's maps and arrays.
func (r rig) layers() string {
	r.t.Helper()
	return r.sh(`{ cat /sys/block/dm-*/dm/name 2>/dev/null || true; grep -o '^md' /proc/mdstat || true; } | sed /^prepared-/d | sort | xargs`)
}

func (r rig) wantLayers(want string) {
	r.t.Helper()
	if got := r.layers(); got != want {
		r.t.Fatalf("the node has the layers %q, want %q", got, want)
	}
}

func TestTenantStacks(t *testing.T) {
	t.Parallel()
	d, disks := scsiFleet("LVM LEFT RIGHT PARTED CRYPT LENT GONE KEPT HIDDENLVM HIDDENMD STRIPED PULLED")
	d["PARTED"].Size = 32 << 20
	g := bootWith(t, disks...)
	g.Run(t, "modprobe -a raid1 dm_thin_pool")
	t.Run("on plain and partitioned volumes", func(t *testing.T) { recyclesPlainStacks(t, g, d) })
	t.Run("in an encrypted volume", func(t *testing.T) { recyclesEncryptedStacks(t, g, d["CRYPT"]) })
	t.Run("in an encrypted volume whose disk is gone", func(t *testing.T) { destroysTheKeyUnderAStack(t, g, d["PULLED"]) })
	t.Run("across the partitions of the agent's stripe", func(t *testing.T) { keepsItsOwnArray(t, g, d["STRIPED"]) })
	t.Run("under a custom cleaner", func(t *testing.T) { lendsWithoutTheStack(t, g, d["LENT"]) })
	t.Run("a stack that is needed is left alone", func(t *testing.T) { leavesNeededStacks(t, g, d["GONE"], d["KEPT"]) })
	t.Run("the node's filter keeps a stack from being activated", func(t *testing.T) { filtersStacks(t, g, d["HIDDENLVM"], d["HIDDENMD"]) })
}

func recyclesPlainStacks(t *testing.T, g *guest.Guest, d fleet) {
	r := newRig(t, g, "interval: 10s\n")
	disks := d.of("LVM", "LEFT", "RIGHT", "PARTED")
	entries := links{}
	for _, one := range disks {
		entries[one.Serial] = one.Path()
	}
	pvs := r.offer(entries)
	var claims []*lab.Claim
	for _, pv := range pvs {
		claims = append(claims, pv.Bind())
	}
	r.tenant(`group plain $1; volume -n one -L 2m plain; volume -n two -L 2m plain
		array span $2 $3; group onmd /dev/md/span; volume -n lv -L 4m onmd
		printf ',8M\n,\n' | sfdisk -q $4; udevadm settle; array part $4-part1
		group thin $4-part2; lvcreate -qy --monitor n --poolmetadataspare n -T thin/pool -L 4m -V 4m -n lv >&2
		for device in /dev/plain/one /dev/onmd/lv /dev/md/part /dev/thin/lv; do fill $device; done
		away plain onmd thin; stop span part`, disks[0].Path(), disks[1].Path(), disks[2].Path(), disks[3].Path())
	r.wantLayers("")
	r.tenant(`arrive "$@" $4-part1 $4-part2`, disks[0].Path(), disks[1].Path(), disks[2].Path(), disks[3].Path())
	r.wantLayers("md md onmd-lv plain-one plain-two thin-lv thin-pool thin-pool-tpool thin-pool_tdata thin-pool_tmeta")
	for _, one := range disks {
		if one.Canaries(t) == 0 {
			t.Fatalf("the tenant has left nothing on %s", one.Serial)
		}
	}
	for _, claim := range claims {
		claim.Release()
	}
	pvs["LVM"].WaitEvent(`the map "plain-one"`)
	for _, one := range disks {
		pvs[one.Serial].WaitRecycled()
		wantCanaries(t, one, 0)
	}
	r.wantLayers("")
}

func recyclesEncryptedStacks(t *testing.T, g *guest.Guest, d *guest.Disk) {
	r := preparing(t, g, "{encrypt: true}", []*guest.Disk{d})
	r.Start()
	pv := r.prepared(1)[0]
	moveIn := func() *lab.Claim {
		claim := r.moveIn(pv)
		r.tenant(`array inner $1; group crypt /dev/md/inner; volume -n lv -L 4m crypt; fill /dev/crypt/lv; away crypt; stop inner`, r.Path(pv.Entry))
		r.wantLayers("")
		r.tenant(`: >>$1; udevadm settle`, r.Path(pv.Entry))
		g.Until(t, "test -e /dev/mapper/crypt-lv")
		r.sh("ln -f %s %s/../witness", r.keyFile(pv), r.StateDir)
		return claim
	}
	wantKeyGone := func() {
		t.Helper()
		if r.wantLayers(""); r.sh("stat -c %%s %s/../witness", r.StateDir) != "0" {
			t.Error("the old key is still there")
		}
	}
	moveIn().Release()
	pv = pv.WaitRecycled()
	r.wantReadable(pv, 0)
	if wantKeyGone(); strings.Contains(r.Logs(), "wipe failed") {
		t.Error("the wipe took more than one attempt")
	}

	// Its labels cannot be erased now, so udev does put the array together again.
	claim := moveIn()
	g.FailWrites(t, d)
	claim.Release()
	if got := r.departure(pv); got.Wipe.Level != "KeyDestroyed" {
		t.Errorf("the record is %+v", got)
	}
	wantKeyGone()
}

func destroysTheKeyUnderAStack(t *testing.T, g *guest.Guest, d *guest.Disk) {
	r := preparing(t, g, "{encrypt: true}", []*guest.Disk{d})
	r.Start()
	pv := r.prepared(1)[0]
	claim := r.moveIn(pv)
	r.tenant(`array inner $1; udevadm settle`, r.Path(pv.Entry))
	r.wantLayers("md")
	g.Unplug(t, d)
	pv.WaitHealth("Missing")
	claim.Release()
	if got := r.departure(pv); got.Wipe.Level != "KeyDestroyed" {
		t.Errorf("the record is %+v", got)
	}
	r.wantLayers("")
}

// The two wipes share a disk, so one takes the stack down while the other waits for its turn.
func keepsItsOwnArray(t *testing.T, g *guest.Guest, d *guest.Disk) {
	r := preparing(t, g, "{stripe: true, partitions: 2}", []*guest.Disk{d})
	r.Start()
	pvs := r.prepared(2)
	claims := []*lab.Claim{r.moveIn(pvs[0]), r.moveIn(pvs[1])}
	r.tenant(`group across $(readlink -e "$@"); volume -n lv -L 8m across; away across; arrive "$@"`, r.Path(pvs[0].Entry), r.Path(pvs[1].Entry))
	r.wantLayers("across-lv md")
	array := func() string { return r.sh("cat %s/holders/md*/diskseq", r.sys(d.Path())) }
	before := array()
	claims[0].Release()
	claims[1].Release()
	r.prepared(2, pvs...)
	if wantCanaries(t, d, 0); array() != before {
		t.Error("the agent's own array was stopped")
	}
	r.wantLayers("md")
	r.Stop()
	r.powerCycle()
}

// The cleaner gives udev its chance, and then needs the device for itself.
func lendsWithoutTheStack(t *testing.T, g *guest.Guest, d *guest.Disk) {
	r := newRig(t, g, "interval: 10s\n", lab.With(`blockCleanerCommand: [bash, -ec, "sleep 1; udevadm settle; blkdiscard -z $LOCAL_PV_BLKDEVICE"]`))
	pv := r.offer(links{"lent": d.Path()})["lent"]
	claim := r.moveIn(pv)
	r.tenant(`array lent $1; fill /dev/md/lent; stop lent; arrive $1`, d.Path())
	r.wantLayers("md")
	claim.Release()
	pv.WaitRecycled()
	if wantCanaries(t, d, 0); strings.Contains(r.Logs(), "wipe failed") {
		t.Error("the wipe took more than one attempt")
	}
}

func leavesNeededStacks(t *testing.T, g *guest.Guest, gone, kept *guest.Disk) {
	r := newRig(t, g, "interval: 10s\n")
	pvs := r.offer(links{"gone": gone.Path(), "kept": kept.Path()})
	first, second := pvs["gone"], pvs["kept"]
	leaving, staying := r.moveIn(first), r.moveIn(second)
	r.tenant(`group both $1 $2; volume -n own -L 2m both $1; volume -n wide -L 4m -i 2 both; fill /dev/both/wide`, gone.Path(), kept.Path())
	planted := []int64{gone.Canaries(t), kept.Canaries(t)}
	wantUntouched := func(status string) {
		t.Helper()
		first.WaitStatus(status)
		if r.wantLayers("both-own both-wide"); !slices.Equal(planted, []int64{gone.Canaries(t), kept.Canaries(t)}) {
			t.Fatalf("data is gone, while the PV says: %s", first.Status())
		}
	}
	leaving.Release()
	wantUntouched("also lies on the Bound PV " + second.Name)

	second.SetPolicy("Retain")
	staying.Release()
	wantUntouched(fmt.Sprintf("also lies on the PV %s; it is taken down once", second.Name))

	reader := g.Start(t, "exec sleep 600 </dev/both/wide")
	g.Until(t, "test $(dmsetup info -c --noheadings -o open both-wide) = 1")
	second.Approve(lab.Wipe)
	second.WaitStatus(`something has the map "both-wide" open`)
	wantUntouched(`something has the map "both-wide" open`)

	r.Kill()
	reader.Signal(syscall.SIGKILL)
	r.Start()
	first.WaitRecycled()
	second.WaitRecycled()
	wantCanaries(t, gone, 0)
	wantCanaries(t, kept, 0)
	r.wantLayers("")
}

// filtersStacks uses the settings of docs/install.md.
func filtersStacks(t *testing.T, g *guest.Guest, lvm, md *guest.Disk) {
	page, err := os.ReadFile("../../docs/install.md")
	scope.Must(t, err)
	setting := func(file string) string {
		_, text, found := strings.Cut(string(page), "```\n# "+file)
		if !found {
			t.Fatalf("the page has nothing for %s", file)
		}
		_, text, _ = strings.Cut(text, "\n")
		text, _, _ = strings.Cut(text, "```")
		return text
	}
	r := rig{t: t, g: g}
	r.tenant(`group hidden $1; volume -n lv -L 2m hidden; array hidden $2`, lvm.Path(), md.Path())
	afterArrival := func(want string) {
		t.Helper()
		r.tenant(`arrive "$@"`, lvm.Path(), md.Path())
		r.wantLayers(want)
	}
	r.tenant("away hidden; stop hidden")
	for _, file := range []string{"/etc/lvm/lvm.conf", "/etc/mdadm/mdadm.conf"} {
		g.WriteFile(t, file, setting(file))
	}
	afterArrival("")
	g.WriteFile(t, "/etc/lvm/lvm.conf", "devices {\nuse_devicesfile = 1\n}\n")
	g.WriteFile(t, "/etc/lvm/devices/system.devices", "")
	afterArrival("")
	r.sh("rm /etc/lvm/lvm.conf /etc/mdadm/mdadm.conf")
	afterArrival("hidden-lv md")
}
