//go:build vm

package vm_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
)

func shelf() (disks []*guest.Disk) {
	for _, serial := range []string{"THROTTLED", "LOADED", "PEER0", "PEER1", "PEER2"} {
		disks = append(disks, small(guest.SCSI(serial)))
	}
	return disks
}

// testSlowDisk is part of TestHealth, whose guest it uses.
func testSlowDisk(t *testing.T, g *guest.Guest, disks []*guest.Disk) {
	r := newRig(t, g, "interval: 500ms\nthresholds: {slowFor: 6s}\n")
	throttled, loaded, peer := disks[0], disks[1], disks[2]
	entries := links{}
	for _, d := range disks {
		entries[d.Serial] = d.Path()
	}
	pvs := r.offer(entries)
	pvs[loaded.Serial].Bind()

	// The limit is the drive's top speed. Eight tenants queue up behind it, and the
	// wait for it costs the guest no processor time.
	g.Throttle(t, loaded, 1<<20)
	tenants := g.Start(t, fmt.Sprintf(`for i in 1 2 3 4 5 6 7 8; do
		(until test -e /tmp/rest; do dd if=%s of=/dev/null iflag=direct bs=256k count=32 status=none; done) &
	done; wait`, loaded.Path()))
	defer tenants.Wait(t)
	defer g.Throttle(t, loaded, 0)
	defer g.Run(t, "touch /tmp/rest")
	// Two seconds for each read of the probe, which a starved guest still waits for.
	g.Throttle(t, throttled, 2<<10)
	defer g.Throttle(t, throttled, 0)

	defer func() {
		if t.Failed() {
			t.Log(regexp.MustCompile(`(?m)^diskwarden_disk_(io|probe|queue)_.*\n`).FindAllString(string(r.scrape()), -1))
		}
	}()
	waitDegraded(pvs[throttled.Serial], "it is slow: requests take")
	t.Log(pvs[throttled.Serial].Status())
	metrics := r.scrape()
	latency := func(d *guest.Disk) float64 {
		return metrics.of(d.Serial, "io_latency_seconds_total", `operation="read"`) / metrics.of(d.Serial, "io_requests_total", `operation="read"`)
	}
	depth := metrics.of(loaded.Serial, "queue_depth")
	t.Logf("a read takes %.4f s on the loaded disk, at a queue depth of %.1f, and %.4f s on an idle one", latency(loaded), depth, latency(peer))
	if latency(loaded) < 2*latency(peer) || metrics.of(loaded.Serial, "probe_latency_seconds") <= 0 {
		t.Errorf("the loaded disk is not slower than an idle one, so nothing is shown")
	}

	g.Throttle(t, throttled, 0)
	pvs[throttled.Serial].WaitHealth("Healthy")
	for serial, pv := range pvs {
		if evidence := pv.Get().Annotations["diskwarden.io/evidence"]; strings.Contains(evidence, "slow") {
			t.Errorf("%s is blamed: %s", serial, evidence)
		}
	}
}
