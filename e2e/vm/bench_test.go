//go:build vm

package vm_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

// BenchmarkEncryption times the way from a release to the next offered PV, and a
// tenant's direct IO. The guest emulates its processor, AES instructions and all.
func BenchmarkEncryption(b *testing.B) {
	sizes := map[string]int64{"16GiB": 16 << 30, "16TiB": sixteenTiB, "Zeroing1GiB": 1 << 30}
	d, disks := scsiFleet("16GiB 16TiB Zeroing1GiB")
	for _, one := range disks {
		one.Size, one.NoDiscard = sizes[one.Serial], true
	}
	g := guest.Boot(b, guest.Config{Cluster: lab.Cluster(b), Disks: disks})
	for _, one := range disks {
		b.Run(one.Serial, func(b *testing.B) {
			a := g.NewAgent(b, lab.Sampling)
			if a.Configure("health", "interval: 10s\n"); !strings.HasPrefix(one.Serial, "Zeroing") {
				a.Configure("storageClassMap", a.ConfigEntry("prepare: {encrypt: true}"))
			}
			a.Link("disk", d[one.Serial].Path())
			a.Start()
			defer a.Stop()
			a.Until("a volume is offered", func() bool { return len(a.Offered()) == 1 })
			pv := a.Find(a.Offered()[0])
			// rate gives MiB a second, by the guest's clock.
			rate := func(dd string) float64 {
				took, err := strconv.ParseFloat(g.Run(b, "from=$(date +%s%N); dd bs=1M count=128 status=none "+dd+"; echo $(($(date +%s%N) - from))"), 64)
				scope.Must(b, err)
				return 128 / time.Duration(took).Seconds()
			}
			var write, read float64
			for b.Loop() {
				b.StopTimer()
				claim := pv.Bind()
				write, read = rate("if=/dev/zero oflag=direct of="+a.Path(pv.Entry)), rate("of=/dev/null iflag=direct if="+a.Path(pv.Entry))
				b.StartTimer()
				claim.Release()
				pv = pv.WaitRecycled()
			}
			b.ReportMetric(write, "write-MiB/s")
			b.ReportMetric(read, "read-MiB/s")
		})
	}
}
