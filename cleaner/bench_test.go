package cleaner

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

var benchFiles = flag.Int("files", 100_000, "how many files BenchmarkManyFiles removes")

// compare times ours, and reports its median ratio to theirs on the same work.
func compare(b *testing.B, unit string, prepare, ours func(), theirs func() time.Duration) {
	var ratios []float64
	for b.Loop() {
		b.StopTimer()
		prepare()
		reference := theirs()
		prepare()
		b.StartTimer()
		start := time.Now()
		ours()
		ratios = append(ratios, time.Since(start).Seconds()/reference.Seconds())
	}
	slices.Sort(ratios)
	b.ReportMetric(ratios[len(ratios)/2], unit)
}

// fioBest gives the shortest of several ways to write or read a whole device,
// by fio's own clock, which leaves out its start.
func fioBest(b *testing.B, device, direction string) time.Duration {
	var times []time.Duration
	for _, way := range []string{"--ioengine=psync --bs=4M", "--iodepth=4 --bs=2M", "--iodepth=8 --bs=1M", "--iodepth=32 --bs=256K"} {
		out := testdisk.Run(b, "", append([]string{
			"fio", "--name=job", "--filename=" + device, "--rw=" + direction, "--direct=1", "--zero_buffers", "--end_fsync=1", "--output-format=json", "--ioengine=libaio",
		}, strings.Fields(way)...)...)
		var report struct {
			Jobs []struct {
				Milliseconds int64 `json:"job_runtime"`
			}
		}
		must(b, json.Unmarshal([]byte(out), &report))
		times = append(times, time.Duration(report.Jobs[0].Milliseconds)*time.Millisecond)
	}
	return slices.Min(times)
}

func BenchmarkDeviceThatCannotDiscard(b *testing.B) {
	d := testdisk.NewFaulty(b, 1024*mib, testdisk.Faults{})
	compare(b, "x-fio", func() { d.Filled(b) }, func() { tryWipe(b, d.Path, Plan{}).succeeded(b) }, func() time.Duration {
		return fioBest(b, d.Path, "write") + fioBest(b, d.Path, "read")
	})
}

// The device has all of its blocks, so that each read moves bytes.
func BenchmarkFirstRead(b *testing.B) {
	d := testdisk.New(b, 2048*mib)
	testdisk.Run(b, "", "dd", "if=/dev/zero", "of="+d.Path, "bs=1M", "count=2048", "oflag=direct", "status=none")
	read := func() {
		content, err := with(b, d.Path, discovery.Peek, func(v *discovery.Opened) (Content, error) {
			return Inspection{Depth: Whole, Progress: func(Progress) {}}.Run(b.Context(), v)
		})
		if must(b, err); !content.Clean {
			b.Fatalf("the device holds %s", content.Found)
		}
	}
	compare(b, "x-fio", func() {}, read, func() time.Duration { return fioBest(b, d.Path, "read") })
}

func BenchmarkManyFiles(b *testing.B) {
	for _, perDirectory := range []int{1000, *benchFiles} {
		b.Run(fmt.Sprint(perDirectory, " per directory"), func(b *testing.B) {
			root, _ := testdisk.Filesystem(b, "ext4", 8192*mib, "", "-b", "4096", "-N", fmt.Sprint(*benchFiles*5/4), "-E", "lazy_itable_init=0")
			fill := func() {
				for i := range *benchFiles {
					dir := fmt.Sprint(root, "/", i/perDirectory)
					if i%perDirectory == 0 {
						must(b, os.Mkdir(dir, 0o700))
					}
					must(b, os.WriteFile(fmt.Sprint(dir, "/", i), []byte(testdisk.Secret), 0o600))
				}
				shell(b, root, "sync -f .")
			}
			compare(b, "x-rm", fill, func() { tryWipe(b, root, Plan{}).succeeded(b) }, func() time.Duration {
				start := time.Now()
				shell(b, root, "rm -rf ./*")
				return time.Since(start)
			})
		})
	}
}

func BenchmarkSmallFilesystem(b *testing.B) {
	root, _ := testdisk.Filesystem(b, "ext4", 32*mib, "")
	for b.Loop() {
		must(b, unix.Mknod(root+"/file", unix.S_IFREG, 0))
		tryWipe(b, root, Plan{}).succeeded(b)
	}
}

func BenchmarkSmallDevice(b *testing.B) {
	d := testdisk.New(b, 32*mib)
	for b.Loop() {
		tryWipe(b, d.Path, Plan{}).succeeded(b)
	}
}

func BenchmarkSample(b *testing.B) {
	_, err := with(b, testdisk.New(b, 32*mib).Path, discovery.Peek, func(v *discovery.Opened) (content Content, err error) {
		for b.Loop() && err == nil {
			content, err = Inspection{Depth: Sample}.Run(b.Context(), v)
		}
		return content, err
	})
	must(b, err)
}

// badblocks does the same work here: it reads the device, then writes and reads back noise, and then zeros.
func BenchmarkBurnIn(b *testing.B) {
	d := testdisk.New(b, 1024*mib)
	compare(b, "x-badblocks", func() {}, func() { tryWipe(b, d.Path, Plan{BurnIn: allowed}).succeeded(b) }, func() time.Duration {
		start := time.Now()
		shell(b, "", fmt.Sprintf("badblocks -b 4096 -c 512 -t 0 %[1]s && badblocks -b 4096 -c 512 -w -t random -t 0 %[1]s", d.Path))
		return time.Since(start)
	})
}

func BenchmarkDiskThatLeaves(b *testing.B) {
	d := testdisk.New(b, 1024*mib)
	compare(b, "x-fio", func() { d.Filled(b) }, func() { tryWipe(b, d.Path, Plan{Settings: Settings{Leaving: true}}).succeeded(b) }, func() time.Duration {
		return fioBest(b, d.Path, "write") + fioBest(b, d.Path, "read")
	})
}
