package health

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a fixture tree with scripted drives behind it, and a Monitor on it.
type node struct {
	*Monitor
	t      *testing.T
	host   discovery.Host
	cfg    Config
	ledger *ledger
	stop   func()
	serial int

	scripted sync.Mutex
	scripts  map[string]*script
	told     int
}

// script is how one drive behaves, and what it was asked.
type script struct {
	report                *fact.Report
	openErr, reportErr    error
	standby, refusesPower bool
	took                  time.Duration
	errno                 unix.Errno
	// bad is where reads fail. The zero extent is everywhere.
	bad             discovery.Extent
	hang, hangSMART chan struct{}

	probes, reports, powerQuestions int
	patrolled                       []discovery.Extent
}

func newNode(t *testing.T) *node {
	root := t.TempDir()
	n := &node{
		t: t, host: discovery.Host{Sys: root + "/sys", Proc: root + "/proc", Dev: root + "/dev"},
		cfg: DefaultConfig(), ledger: &ledger{saved: map[string][]byte{}}, scripts: map[string]*script{},
	}
	n.cfg.Patrol.Enabled = false
	n.write(root, "proc/self/mountinfo", "", "proc/sys/kernel/random/boot_id", "boot-1", "dev/null", "", "dev/kmsg", "", "sys/block/.keep", "")
	return n
}

// onNode runs a test on a fake clock.
func onNode(t *testing.T, test func(t *testing.T, n *node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newNode(t)) })
}

func (n *node) write(dir string, namesAndTexts ...string) {
	n.t.Helper()
	for pair := range slices.Chunk(namesAndTexts, 2) {
		path := filepath.Join(dir, pair[0])
		must(n.t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(n.t, os.WriteFile(path, []byte(pair[1]), 0o600))
	}
}

func (n *node) set(device string, namesAndTexts ...string) {
	n.t.Helper()
	n.write(n.host.Sys+"/block/"+device, namesAndTexts...)
}

const fixtureSize = 64 << 20

func (n *node) device(name string, namesAndTexts ...string) {
	n.serial++
	n.set(name, "dev", fmt.Sprintf("250:%d", n.serial), "size", fmt.Sprint(fixtureSize/sectorSize), "diskseq", fmt.Sprint(n.serial))
	n.set(name, namesAndTexts...)
}

func (n *node) disk(name, serial string) { n.diskAt("port-of-"+name, name, serial) }

func (n *node) diskAt(place, name, serial string) {
	dir := fmt.Sprintf("%s/devices/%s/block/%s", n.host.Sys, place, name)
	must(n.t, os.MkdirAll(dir, 0o700))
	must(n.t, os.Symlink(strings.Replace(dir, n.host.Sys, "..", 1), n.host.Sys+"/block/"+name))
	n.device(name, "device/serial", serial, "device/model", "Fixture", "device/state", "running")
}

func (n *node) partition(disk string, number, start, sectors int) {
	name := disk
	if strings.HasPrefix(disk, "nvme") {
		name += "p"
	}
	n.device(fmt.Sprintf("%s/%s%d", disk, name, number), "start", fmt.Sprint(start), "size", fmt.Sprint(sectors))
}

func (n *node) layer(name, uuid string, members ...string) {
	n.device(name, name[:2]+"/uuid", uuid)
	slaves := n.host.Sys + "/block/" + name + "/slaves/"
	must(n.t, os.Mkdir(slaves, 0o700))
	for _, member := range members {
		target := n.host.Sys + "/block/" + member
		if disk := strings.TrimRight(member, "0123456789"); disk != member && member[0] == 's' {
			target = n.host.Sys + "/block/" + disk + "/" + member
		}
		must(n.t, os.Symlink(target, slaves+member))
	}
}

func (n *node) pull(name string) {
	must(n.t, os.Remove(n.host.Sys+"/block/"+name))
	must(n.t, os.RemoveAll(n.host.Sys+"/devices/port-of-"+name))
}

// logKernel appends records that are as old as this moment.
func (n *node) logKernel(lines ...string) {
	var now unix.Timespec
	must(n.t, unix.ClockGettime(unix.CLOCK_MONOTONIC_RAW, &now))
	file, err := os.OpenFile(n.host.Dev+"/kmsg", os.O_WRONLY|os.O_APPEND, 0)
	must(n.t, err)
	for _, line := range lines {
		n.serial++
		_, err = fmt.Fprintf(file, "3,%d,%d,-;%s\n", n.serial, now.Nano()/1000, line)
		must(n.t, err)
	}
	must(n.t, file.Close())
}

func (n *node) volumeOn(name string) discovery.Volume {
	n.t.Helper()
	inv, err := n.host.Inventory()
	must(n.t, err)
	i := slices.IndexFunc(inv.Devices, func(d *discovery.BlockDevice) bool { return d.Name == name })
	if i < 0 {
		n.t.Fatalf("the fixture has no %s", name)
	}
	return inv.DeviceVolume(inv.Devices[i])
}

// start runs a new Monitor, as after a restart, and tracks each device by name.
func (n *node) start(use Use, names ...string) {
	if n.stop != nil {
		n.stop()
	}
	n.Monitor = newMonitor(Options{Host: n.host, Config: n.cfg, Store: n.ledger, Changed: func(key string) {
		n.Verdict(key) // which would deadlock under the Monitor's lock
		n.scripted.Lock()
		defer n.scripted.Unlock()
		n.told++
	}}, scriptedDrives{n})
	for _, name := range names {
		n.Track(name, n.volumeOn(name), use)
	}
	n.stop = runMonitor(n.t, n.Monitor)
	n.pass(time.Second)
}

func runMonitor(t testing.TB, m *Monitor) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// pass moves the fake clock.
func (*node) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (n *node) with(name string, change func(*script)) script {
	n.scripted.Lock()
	defer n.scripted.Unlock()
	if n.scripts[name] == nil {
		n.scripts[name] = new(script)
	}
	change(n.scripts[name])
	return *n.scripts[name]
}

func (n *node) seen(name string) script { return n.with(name, func(*script) {}) }

func (n *node) timesTold() int {
	n.scripted.Lock()
	defer n.scripted.Unlock()
	return n.told
}

// gate gives a channel that a hung call waits on, until the test ends.
func (n *node) gate() (chan struct{}, func()) {
	gate := make(chan struct{})
	open := sync.OnceFunc(func() { close(gate) })
	n.t.Cleanup(open)
	return gate, open
}

func (n *node) want(key string, state State, codes ...ReasonCode) Verdict {
	n.t.Helper()
	return wantVerdict(n.t, n.Verdict(key), state, codes...)
}

func wantVerdict(t *testing.T, v Verdict, state State, codes ...ReasonCode) Verdict {
	t.Helper()
	var got []ReasonCode
	for _, r := range v.Reasons {
		got = append(got, r.Code)
	}
	if v.State != state || !v.Probed || !slices.Equal(got, codes) {
		t.Fatalf("got %+v, want %s for %v", v, state, codes)
	}
	return v
}

type scriptedDrives struct{ *node }

func (d scriptedDrives) read(a discovery.Attachment, at discovery.Extent, into *blockdev.Buffer, askPower bool) (readResult, error) {
	s := d.with(a.Device.Name, func(s *script) {
		if askPower {
			s.powerQuestions++
		}
		switch {
		case s.standby:
		case into.Limit == chunkSize:
			s.patrolled = append(s.patrolled, at)
		default:
			s.probes++
		}
	})
	if s.hang != nil {
		<-s.hang
	}
	if s.openErr != nil {
		return readResult{}, s.openErr
	}
	hit := s.bad == discovery.Extent{} || at.Start < s.bad.Start+s.bad.Size && s.bad.Start <= at.Start+max(at.Size-1, 0)
	if s.errno != 0 && hit && !s.standby {
		return readResult{}, &fact.ReadError{Start: max(at.Start, s.bad.Start), Size: 4096, Cause: s.errno, Medium: s.errno == unix.ENODATA}
	}
	if s.standby {
		return readResult{}, fact.ErrStandby
	}
	return readResult{took: s.took, powerRefused: askPower && s.refusesPower}, nil
}

func (d scriptedDrives) report(a discovery.Attachment) (*fact.Report, error) {
	s := d.with(a.Device.Name, func(s *script) { s.reports++ })
	if s.hangSMART != nil {
		<-s.hangSMART
	}
	switch {
	case s.reportErr != nil:
		return nil, s.reportErr
	case s.report == nil:
		return nil, fact.ErrUnsupported
	default:
		return s.report, nil
	}
}

// ledger is a Store that goes through JSON, as the real one does.
type ledger struct {
	mu     sync.Mutex
	saved  map[string][]byte
	writes int
	err    error
}

func (l *ledger) History(id discovery.DiskID) (h History, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ok = json.Unmarshal(l.saved[id.Key()], &h) == nil
	return h, ok
}

func (l *ledger) SaveHistory(id discovery.DiskID, h History) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	l.writes++
	l.saved[id.Key()], err = json.Marshal(h)
	return err
}

func (l *ledger) refuse(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = err
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.writes
}

func hardDisk(counters map[fact.Counter]int64) *fact.Report {
	return &fact.Report{Rotational: true, Verdict: fact.Passed, Counters: counters}
}

func (n *node) reports(name string, r *fact.Report) { n.with(name, func(s *script) { s.report = r }) }
func (n *node) fails(name string, errno unix.Errno) {
	n.with(name, func(s *script) { s.errno = errno })
}

func gauge(value int) fact.Gauge { return fact.Gauge{Value: value, Known: true} }

type counts = map[fact.Counter]int64
