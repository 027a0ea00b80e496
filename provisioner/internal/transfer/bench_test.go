package transfer

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

var (
	benchFiles = flag.Int("files", 20_000, "how many small files BenchmarkDowntime copies")
	benchMiB   = flag.Int64("mib", 2048, "the size of a device, and of the tree of large files")
)

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

// BenchmarkDevice compares a verified copy to a spare of zeros with dd and then cmp.
func BenchmarkDevice(b *testing.B) {
	size := *benchMiB * mib
	for _, percent := range []int64{100, 50, 2} {
		for way, copies := range map[string]route{"locally": locally, "over TLS": overTLS} {
			b.Run(fmt.Sprintf("%d%% full/%s", percent, way), func(b *testing.B) {
				source, spare := testdisk.New(b, size), testdisk.New(b, size)
				for at := int64(0); at < size; at += size / 16 {
					scribble(b, source.Path, Range{at, at + size/16*percent/100})
				}
				p := openPair(b, source.Path, spare.Path)
				blank := func() {
					shell(b, "", fmt.Sprintf("blkdiscard -f %[1]s 2>&1; blockdev --flushbufs %[1]s %[2]s", spare.Path, source.Path))
				}
				var ratios []float64
				for b.Loop() {
					b.StopTimer()
					blank()
					theirs := timed(func() {
						shell(b, "", fmt.Sprintf("dd if=%[1]s of=%[2]s bs=4M iflag=direct oflag=direct conv=fsync status=none; cmp %[1]s %[2]s", source.Path, spare.Path))
					})
					blank()
					b.StartTimer()
					ours := timed(func() { copies.succeeds(b, p, Order{Pass: Final, SpareIsZero: true}) })
					ratios = append(ratios, ours.Seconds()/theirs.Seconds())
				}
				b.ReportMetric(median(ratios), "x-dd+cmp")
			})
		}
	}
}

// BenchmarkDowntime compares the final pass with a cold rsync -a and its flush,
// where one file in a hundred is overwritten in place during the warm pass.
func BenchmarkDowntime(b *testing.B) {
	b.Run("large files", func(b *testing.B) { downtime(b, 100, *benchMiB*mib/100) })
	b.Run("small files", func(b *testing.B) { downtime(b, *benchFiles, 1000) })
}

func downtime(b *testing.B, files int, size int64) {
	const perDirectory = 1000
	mount := func() (string, testdisk.Disk) {
		return testdisk.Filesystem(b, "ext4", int64(files)*(size+2*page)*5/4+256*mib, "", "-b", "4096", "-N", fmt.Sprint(files*5/4+100), "-E", "lazy_itable_init=0")
	}
	source, sourceDisk := mount()
	spare, _ := mount()
	file := func(i int) string { return fmt.Sprint(source, "/", i/perDirectory, "/", i) }
	scribble(b, source+"/noise", Range{0, size})
	noise, err := os.ReadFile(source + "/noise")
	must(b, err)
	must(b, os.Remove(source+"/noise"))
	for i := range files {
		if i%perDirectory == 0 {
			must(b, os.Mkdir(fmt.Sprint(source, "/", i/perDirectory), 0o700))
		}
		must(b, os.WriteFile(file(i), noise, 0o600))
	}
	startCold := func() {
		shell(b, spare, "rm -rf [0-9]*; sync -f .")
		must(b, unix.Unmount(source, 0))
		must(b, unix.Mount(sourceDisk.Path, source, "ext4", 0, ""))
		time.Sleep(settling)
	}
	overwrite := func(p Progress) bool {
		for i := 0; i < files && p.Step == StepVerifying; i += 100 {
			f, err := os.OpenFile(file(i), os.O_WRONLY, 0)
			must(b, err)
			_, err = f.WriteString(time.Now().String())
			must(b, err)
			must(b, f.Close())
		}
		return p.Step == StepVerifying
	}
	var finals, warms []float64
	for b.Loop() {
		b.StopTimer()
		startCold()
		theirs := timed(func() { shell(b, spare, "rsync -a "+source+"/ .; sync -f .") })
		startCold()
		p, changed := openPair(b, source, spare), false
		warm := timed(func() {
			route(locally).succeeds(b, p, Order{Pass: Warm, Progress: func(p Progress) { changed = changed || overwrite(p) }})
		})
		b.StartTimer()
		final := timed(func() { route(locally).succeeds(b, p, Order{Pass: Final}) })
		finals, warms = append(finals, final.Seconds()/theirs.Seconds()), append(warms, warm.Seconds()/theirs.Seconds())
		_, _ = p.source.Close(), p.spare.Close()
	}
	b.ReportMetric(median(finals), "x-rsync")
	b.ReportMetric(median(warms), "warm-x-rsync")
}
