package health

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

func need(t testing.TB, what string, err error) {
	t.Helper()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("needs %s: %v", what, err)
	} else if err != nil {
		t.Skipf("needs %s: %v", what, err)
	}
}

func newLoop(t testing.TB, size int64) *testdisk.Loop {
	t.Helper()
	return newLoopIn(t, t.TempDir(), size)
}

func newLoopIn(t testing.TB, dir string, size int64) *testdisk.Loop {
	t.Helper()
	need(t, "root, to make loop devices", unix.Access("/dev/loop-control", unix.W_OK))
	image := dir + "/image"
	must(t, errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, size)))
	loop, err := testdisk.NewLoop(image, sectorSize)
	must(t, err)
	t.Cleanup(loop.Release)
	return loop
}

func watch(t *testing.T, path string, use Use) (*Monitor, discovery.Volume) {
	t.Helper()
	cfg := DefaultConfig()
	cfg.Interval, cfg.Patrol.StartDelay, cfg.Patrol.Rate = 10*time.Millisecond, 0, 1<<30
	v, err := discovery.Local().Volume(path)
	must(t, err)
	m := NewMonitor(Options{Host: discovery.Local(), Config: cfg})
	m.Track("it", v, use)
	runMonitor(t, m)
	if !wantVerdict(t, await(t, m, "it", Healthy), Healthy).NoSMART {
		t.Error("a loop device has SMART")
	}
	return m, v
}

func TestRealDeviceIsProbedBesideAnExclusiveUserAndCanLeave(t *testing.T) {
	disk := newLoop(t, 8<<20+512)
	mkfs, err := os.OpenFile(disk.Name(), os.O_RDONLY|unix.O_EXCL, 0)
	must(t, err)
	m, v := watch(t, disk.Name(), Idle)
	for deadline := time.Now().Add(30 * time.Second); kernel.Number(v.Device.SysDir, "size") > sectorsRead(t, v); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the patrol did not read the device")
		}
	}
	wantVerdict(t, m.Verdict("it"), Healthy)
	must(t, errors.Join(mkfs.Close(), disk.Close()))
	wantVerdict(t, await(t, m, "it", Missing), Missing, policy.ReasonGone)
}

func sectorsRead(t *testing.T, v discovery.Volume) (sectors int64) {
	var skip int64
	_, err := fmt.Sscan(kernel.Attribute(v.Device.SysDir, "stat"), &skip, &skip, &sectors)
	must(t, err)
	return sectors
}

func TestNodeOfAnotherDeviceIsNotRead(t *testing.T) {
	meant, err := discovery.Local().Volume(newLoop(t, 1<<20).Name())
	must(t, err)
	a, err := discovery.Attachment{Device: meant.Device}.Confirm()
	must(t, err)
	read := func(blockdev.Handle) error { return nil }
	must(t, blockdev.With(a, read))
	if err := blockdev.With(discovery.Attachment{Device: a.Device, Seq: a.Seq + 1}, read); a.Seq != 0 && !errors.Is(err, discovery.ErrOtherVolume) {
		t.Errorf("another attachment gave %v", err)
	}
	a.Device.Node = newLoop(t, 1<<20).Name()
	if err := blockdev.With(a, read); err == nil {
		t.Error("another device's node was accepted")
	}
}

func TestRealIOErrorsFailADeviceButNotTheNextOneWithItsName(t *testing.T) {
	fs := newFilesystem(t, "ext4", "")
	disk := newLoopIn(t, fs.dir, 8<<20)
	m, _ := watch(t, disk.Name(), Claimed)
	fs.shutDown()
	if got := await(t, m, "it", Failed); got.Reasons[0].Code != ReasonReadFailed || got.Condemned {
		t.Errorf("got %+v", got)
	}
	must(t, disk.Close())
	await(t, m, "it", Missing)

	// The kernel hands out the lowest free number, which is most likely the same.
	next, err := discovery.Local().Volume(newLoop(t, 8<<20).Name())
	must(t, err)
	m.Track("it", next, Claimed)
	await(t, m, "it", Healthy)
}

// BenchmarkSweep reports the share of a core that probing 100 idle loop devices
// takes at the default interval.
func BenchmarkSweep(b *testing.B) {
	var disks []*testdisk.Loop
	for range 100 {
		disks = append(disks, newLoop(b, 1<<30))
	}
	inv, err := discovery.Local().Inventory()
	must(b, err)
	m := NewMonitor(Options{Host: discovery.Local(), Config: DefaultConfig()})
	must(b, m.prober.log.Open("/dev/kmsg"))
	defer m.prober.log.Close()
	for _, disk := range disks {
		d, err := inv.Device(disk.Name())
		must(b, err)
		m.Track(disk.Name(), inv.DeviceVolume(d), Idle)
	}
	cpu := func() time.Duration {
		var usage unix.Rusage
		must(b, unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	m.scheduler.dispatch(b.Context(), m.reg.newcomers, time.Minute)
	before := cpu()
	for b.Loop() {
		comparePaces(m.reg)
		m.scheduler.dispatch(b.Context(), m.reg.newcomers, sweepPatience)
	}
	b.ReportMetric(100*float64(cpu()-before)/float64(b.N)/float64(m.reg.cfg.Interval), "%core")
}

// BenchmarkFirstVerdict is the time from Track to a verdict on a loop device.
func BenchmarkFirstVerdict(b *testing.B) {
	v, err := discovery.Local().Volume(newLoop(b, 1<<30).Name())
	must(b, err)
	news := make(chan struct{}, 1)
	m := NewMonitor(Options{Host: discovery.Local(), Config: DefaultConfig(), Changed: func(string) { wake(news) }})
	runMonitor(b, m)
	for b.Loop() {
		for m.Track("it", v, Idle); !m.Verdict("it").Probed; {
			<-news
		}
		m.Forget("it")
	}
}
