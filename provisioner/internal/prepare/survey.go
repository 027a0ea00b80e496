package prepare

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// patience is how long a job may run before the layout's closed volumes are reported as faulty.
const patience = time.Minute

// unlinkable is the count of failures that a link which cannot be made stands for. It
// gives the longest back-off at once, as each open that succeeds resets the count.
const unlinkable = 6

// Scan is one look at the node.
type Scan struct {
	Inventory *discovery.Inventory
	Began     time.Time
}

// Links says where the links of open volumes go, and which layouts must stay closed.
type Links struct {
	// MountDir gives a layout's Dir as this process sees it, or "".
	MountDir func(layout.Layout) string
	// Contested names a PV that has one of the layout's disks as a volume of its
	// own. What is on that disk is then a tenant's, whatever it looks like.
	Contested func(layout.Layout) string
}

// Survey says how each layout stands. Unless links is nil, it also brings the
// volumes' links up to date, and begins to open what is closed.
func (m *Manager) Survey(scan Scan, links *Links) (all []layout.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if links != nil {
		for id := range m.displaced {
			_ = m.store.remove(id) // it is tried again at the next scan
		}
	}
	for _, s := range m.sorted() {
		d := devicesOf(s.Layout, scan.Inventory)
		status := s.observe(d)
		// An inventory from before the last job's end may show devices that are gone.
		current := len(s.turn) == 0 && s.ended.Before(scan.Began)
		for _, v := range s.Volumes() {
			key := m.keyOf(s, v)
			if key == layout.KeyKept && links != nil && current {
				_ = m.keys.tidy(v) // it is tried again at the next scan
			}
			fault := m.fault(s, d, v, key, current)
			if links != nil && s.Stage == layout.Built {
				fault = m.tend(s, d, v, fault, current, links)
			}
			status.Keys, status.Faults = append(status.Keys, key), append(status.Faults, fault)
		}
		if links != nil {
			m.dropUnfit(s, status)
			m.store.restore(s)
			m.challenge(s)
			m.reopen(s, status, links)
		}
		status.Busy = s.busy()
		all = append(all, status)
	}
	return all
}

// observe says how the layout stands. It forgets what was last found on the members if
// they are now other kernel devices.
func (s *layoutState) observe(d devices) layout.Status {
	status := layout.Status{Layout: s.Layout, Stage: s.Stage, Condition: layout.Whole, Intent: s.Intent}
	var names string
	for i, member := range d.members {
		switch {
		case member != nil:
			names += member.Name + " "
		case d.inventory.Find(s.Members[i]) == discovery.Absent:
			status.Absent = append(status.Absent, s.Members[i])
		}
	}
	if names != s.devices {
		s.devices, s.found, s.failure, s.failures, s.setbacks = names, "", nil, 0, 0
		s.answered = false
		clear(s.opened)
	}
	switch {
	case len(status.Absent) > 0:
		status.Condition = layout.Incomplete
	case d.lacking() != nil || d.renamed:
		status.Condition = layout.Unsure
	case s.found != "":
		status.Condition = s.found
	}
	if status.Condition != s.condition {
		s.condition, s.since = status.Condition, time.Now()
	}
	status.Since = s.since
	return status
}

// fault says why a volume is not open. It is discovery.ErrPending while that may
// change in a moment.
func (m *Manager) fault(s *layoutState, d devices, v layout.Volume, key layout.Key, current bool) error {
	top := d.top(v)
	assembled := s.Stage == layout.Built && top != nil && !d.renamed
	switch {
	case assembled && m.target(v) == top.Node:
		return nil
	case d.lacking() != nil:
		return d.lacking()
	case !current && s.failure == nil && time.Since(s.began) > patience:
		return fmt.Errorf("its disks have not answered for over %s", patience)
	case !current && s.failure == nil:
		return discovery.ErrPending
	case s.Stage != layout.Built:
		return cmp.Or(s.failure, discovery.ErrPending)
	case key == layout.KeyMissing && s.found == "":
		return fmt.Errorf("its key %s is missing", m.KeyFile(v))
	case key == layout.KeyDestroyed:
		return cmp.Or(s.failure, errors.New("its key has been destroyed"))
	}
	if err, tried := s.opened[v]; tried {
		return cmp.Or(err, discovery.ErrPending)
	}
	return cmp.Or(s.failure, discovery.ErrPending)
}

// tend makes or removes a volume's links, and gives its fault. Jobs never make a link,
// so none can appear in the middle of a scan.
func (m *Manager) tend(s *layoutState, d devices, v layout.Volume, fault error, current bool, links *Links) error {
	top := d.top(v)
	switch opened, tried := s.opened[v]; {
	case fault == nil:
		if current {
			delete(s.opened, v) // a job that opened a neighbour has found this one open
		}
	case !current:
		return fault
	case tried && opened == nil && top != nil:
		delete(s.opened, v)
		if err := link(targetFor(d, top), m.linkOf(v)); err != nil {
			s.failure, s.failures = fmt.Errorf("cannot link it, so the node's /dev must be writable: %w", err), unlinkable
			return s.failure
		}
		m.Changed()
		return discovery.ErrPending
	default:
		if opened == nil {
			delete(s.opened, v)
		}
		pv := links.Contested(s.Layout)
		if pv != "" {
			fault = fmt.Errorf("it is not opened while the PV %s has one of its disks; delete one of the two PVs", pv)
		}
		return cmp.Or(m.unlink(v), fault)
	}
	dir := links.MountDir(s.Layout)
	entry := filepath.Join(dir, v.Name())
	if dir == "" || discovery.ReadLink(entry).Target == m.linkOf(v) {
		return nil
	}
	if err := link(m.linkOf(v), entry); err != nil {
		return fmt.Errorf("cannot link it, so the class's mountDir must be writable: %w", err)
	}
	m.Changed()
	return discovery.ErrPending
}

// challenge reads the labels of a layout that keeps out a PV's. One with an open volume stays in any case.
func (m *Manager) challenge(s *layoutState) {
	open := func(v layout.Volume) bool { return m.target(v) != "" }
	if s.challenged && !s.answered && !slices.ContainsFunc(s.Volumes(), open) {
		m.start(s, opening, (*job).answerChallenge)
	}
	s.challenged = false // Recall sets it again before each survey, while the PV is there
}

// reopen starts the job that opens what is closed, or finds out why it cannot be.
func (m *Manager) reopen(s *layoutState, status layout.Status, links *Links) {
	if s.Stage != layout.Built || len(status.Absent) > 0 || links.Contested(s.Layout) != "" {
		return
	}
	// Even if no volume has a key, the disks are read once, to find out whether they are blank.
	unread := s.ended.Before(s.since) && s.found == ""
	closed := func(v layout.Volume) bool {
		key := status.Keys[v.Number-1]
		mayOpen := key == "" || key == layout.KeyKept
		return m.target(v) == "" && (mayOpen || unread)
	}
	if slices.ContainsFunc(s.Volumes(), closed) && !s.awaitsLinks() {
		m.start(s, opening, (*job).assemble)
	}
}

// awaitsLinks holds between a job that has opened a volume and the scan that links it.
func (s *layoutState) awaitsLinks() bool {
	for _, err := range s.opened {
		if err == nil {
			return true
		}
	}
	return false
}

func (m *Manager) linkOf(v layout.Volume) string { return filepath.Join(m.LinkDir, v.Name()) }

func (m *Manager) target(v layout.Volume) string {
	target, _ := filepath.EvalSymlinks(m.linkOf(v)) // a missing link has none
	return target
}

// targetFor prefers udev's name for a partition of a disk, because a disk that is
// plugged in while the agent is down can get another's kernel name.
func targetFor(d devices, top *discovery.BlockDevice) string {
	if !d.Stripe && !d.Encrypt {
		for _, c := range d.inventory.Candidates() {
			if c.Device == d.members[0] && len(c.Names) > 0 {
				name := fmt.Sprintf("%s/disk/by-id/%s-part%d", filepath.Dir(top.Node), c.Names[0], (top.Partition.Start-layout.Alignment)/d.PartitionBytes+1)
				if target, _ := filepath.EvalSymlinks(name); target == top.Node {
					return name
				}
			}
		}
	}
	return top.Node
}

func link(target, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(target, path)
}

func (m *Manager) unlink(v layout.Volume) error {
	if err := os.Remove(m.linkOf(v)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
