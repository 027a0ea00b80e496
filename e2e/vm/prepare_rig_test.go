//go:build vm

package vm_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// written is what a tenant puts on a prepared volume, in MiB.
const written = 3

// preparing makes an agent whose class prepares the linked disks.
func preparing(t *testing.T, g *guest.Guest, prepare string, disks []*guest.Disk, options ...lab.Option) rig {
	t.Helper()
	r := newRig(t, g, "interval: 5s\nabsenceGrace: 1s\nquietPeriod: 3s\n", options...)
	r.says(prepare)
	r.linkDisks(disks...)
	return r
}

func (r rig) says(prepare string) { r.Configure("storageClassMap", r.ConfigEntry("prepare: "+prepare)) }

func (r rig) linkDisks(disks ...*guest.Disk) {
	r.t.Helper()
	entries := links{}
	for _, d := range disks {
		entries[d.Serial] = d.Path()
	}
	r.link(entries)
}

// prepared waits until so many prepared volumes are offered, none of them one of old.
func (r rig) prepared(count int, old ...*lab.PV) (pvs []*lab.PV) {
	r.t.Helper()
	r.Until(fmt.Sprintf("%d prepared volumes are offered", count), func() bool {
		pvs = nil
		for _, entry := range slices.Sorted(slices.Values(r.Offered())) {
			if !strings.HasPrefix(entry, "prepared-") {
				r.t.Fatalf("the raw disk %s is offered", entry)
			}
			if pv := r.Find(entry); pv != nil && !slices.ContainsFunc(old, func(o *lab.PV) bool { return o.UID == pv.UID }) {
				pvs = append(pvs, pv)
			}
		}
		return len(pvs) == count
	})
	return pvs
}

// moveIn binds the PV, and writes to it as its pod would.
func (r rig) moveIn(pv *lab.PV) *lab.Claim {
	r.t.Helper()
	claim := pv.Bind()
	pv.Wait("is seen Bound", func(pv *corev1.PersistentVolume) bool { return pv.Labels["diskwarden.io/state"] == "Bound" })
	r.plant(r.Path(pv.Entry), written)
	return claim
}

// wantReadable counts what a pod would find of the planted data.
func (r rig) wantReadable(pv *lab.PV, mebibytes int) {
	r.t.Helper()
	got := r.sh("dd if=%s bs=1M count=%d iflag=direct status=none | { grep -aoF %s || true; } | wc -l", r.Path(pv.Entry), written, disk.Canary)
	if want := fmt.Sprint(mebibytes << 20 / len(disk.Canary)); got != want {
		r.t.Errorf("%s shows %s canaries, want %s", pv.Entry, got, want)
	}
}

func (r rig) keyFile(pv *lab.PV) string { return r.StateDir + "/keys/" + pv.Entry + ".key" }

// powerCycle undoes what a reboot undoes, for this agent's volumes, and takes a
// fraction of the time. The agent must be down.
func (r rig) powerCycle() {
	r.t.Helper()
	r.sh(`udevadm settle; cd %s; for name in prepared-*; do
			rm -f /dev/diskwarden/$name; if dmsetup info $name &>/dev/null; then dmsetup remove --retry $name; fi
		done
		for entry in *; do for array in /sys/class/block/$(basename $(readlink -m $entry))/holders/md*; do
			if [ -e $array ]; then mdadm -q --stop /dev/${array##*/}; fi
		done; done`, r.Dir)
}

func (r rig) waitLog(text string) {
	r.t.Helper()
	r.Until(fmt.Sprintf("the log says %q", text), func() bool { return strings.Contains(r.Logs(), text) })
}

// diskRecord is the part of a DiskRecord's spec that is compared.
type diskRecord struct {
	Outcome, Reason string
	Disks           []struct{ Serial string }
	Wipe            struct{ Method, Level, Verify, Unchecked, Remains string }
}

// departure waits for the DiskRecord of a PV, in the log and so in the agent's outbox.
func (r rig) departure(pv *lab.PV) (record diskRecord) {
	r.t.Helper()
	pv.WaitGone()
	r.Until("the PV's DiskRecord is made", func() (found bool) {
		for line := range strings.Lines(r.Logs()) {
			if strings.Contains(line, `"msg":"disk record"`) && strings.Contains(line, string(pv.UID)) {
				var logged struct{ Record diskRecord }
				scope.Must(r.t, json.Unmarshal([]byte(line), &logged))
				record, found = logged.Record, true
			}
		}
		return found
	})
	return record
}

// stalling lets a test have the agent's tools hang before or after a call.
func (r rig) stalling() {
	r.t.Helper()
	dir := r.StateDir + "/../stalls"
	r.g.WriteFile(r.t, dir+"/shim", `#!/bin/bash
case "$*" in
*luksFormat*) step=format ;; *open*.next*) step=open ;; remove*) step=close ;; --create*) step=array ;; *) step=${0##*/} ;;
esac
stall() { if [ -e ${0%/*}/$1 ]; then rm ${0%/*}/$1; exec sleep 600; fi; }
stall before-$step
PATH=/usr/sbin:/usr/bin ${0##*/} "$@" || exit
stall after-$step
`)
	r.sh("cd %s; chmod +x shim; for tool in cryptsetup dmsetup mdadm sfdisk; do ln -s shim $tool; done", dir)
	r.Env = append(r.Env, "PATH="+dir+":/usr/sbin:/usr/bin")
}

// killAt runs begin, and then kills the agent at each of the steps in turn.
func (r rig) killAt(begin func(), steps ...string) {
	r.t.Helper()
	for _, step := range steps {
		r.sh("touch %s/../stalls/%s", r.StateDir, step)
		begin()
		r.g.Until(r.t, fmt.Sprintf("test ! -e %s/../stalls/%s", r.StateDir, step))
		r.Kill()
		begin = r.Start
	}
	r.Start()
}

// plugin runs kubectl diskwarden on the host, and gives all that it printed.
func (r rig) plugin(args ...string) string {
	r.t.Helper()
	args = append(args, "--kubeconfig="+r.Cluster.Kubeconfig, "--patience="+guest.Patience.String())
	said, err := exec.CommandContext(r.t.Context(), lab.PluginBinary(r.t), args...).CombinedOutput()
	if err != nil {
		r.t.Fatalf("%v: %v\n%s", args, err, said)
	}
	return string(said)
}
