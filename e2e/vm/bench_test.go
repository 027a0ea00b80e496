//go:build vm

package vm_test

import (
	"fmt"
	"slices"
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

// BenchmarkCryptQueues gives a tenant's direct IO on an encrypted NVMe disk without dm-crypt's
// work queues, as a multiple of that with them. The two take turns, so that they share the
// host's noise, and each figure is the median of the rounds.
func BenchmarkCryptQueues(b *testing.B) {
	d := guest.NVMe("QUEUES")
	g := guest.Boot(b, guest.Config{Disks: []*guest.Disk{d}})
	for way, options := range map[string]string{"queued": "", "direct": "no_read_workqueue no_write_workqueue"} {
		g.Run(b, fmt.Sprintf(`modprobe dm_crypt; set -- allow_discards %s
			dmsetup create %s --table "0 65536 crypt aes-xts-plain64 $(od -An -v -N64 -tx1 /dev/urandom | tr -d ' \n') 0 %s 2048 $# $*"; udevadm settle`, options, way, d.Path()))
	}
	loads := map[string]string{
		"read-4KiB":    "dd if=$map of=/dev/null iflag=direct bs=4k count=1500",
		"write-4KiB":   "dd if=/dev/zero of=$map oflag=direct bs=4k count=1500",
		"read-4KiB-x4": "for i in 1 2 3 4; do dd if=$map of=/dev/null iflag=direct bs=4k count=500 skip=${i}000 & done; wait",
		"read-1MiB":    "dd if=$map of=/dev/null iflag=direct bs=1M count=16",
		"write-1MiB":   "dd if=/dev/zero of=$map oflag=direct bs=1M count=16",
	}
	g.Run(b, "udevadm control --stop-exec-queue") // or it probes a map after each write
	took := func(way, load string) float64 {
		nanoseconds, err := strconv.ParseFloat(g.Run(b, "map=/dev/mapper/"+way+"; from=$(date +%s%N); "+load+"; echo $(($(date +%s%N) - from))"), 64)
		scope.Must(b, err)
		return nanoseconds
	}
	gains := map[string][]float64{}
	for b.Loop() {
		for name, load := range loads {
			gains[name] = append(gains[name], took("queued", load)/took("direct", load))
		}
	}
	for name, rounds := range gains {
		slices.Sort(rounds)
		b.ReportMetric(rounds[len(rounds)/2], name+"-gain")
		b.Logf("%s: from %.2f to %.2f", name, rounds[0], rounds[len(rounds)-1])
	}
}
