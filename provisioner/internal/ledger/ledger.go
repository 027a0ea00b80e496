// Package ledger owns what the node remembers outside Kubernetes: which
// volumes were used, how far a wipe has come, health baselines and wipe
// records. It touches nothing but the state directory.
package ledger

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/statefile"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

const (
	volumesDir    = "volumes"
	disksDir      = "disks"
	wipesDir      = "wipes"
	damagedSuffix = ".damaged"
)

// ErrChanged means that the record was written since it was read.
var ErrChanged = errors.New("the ledger record has changed")

// ErrLocked means that another agent has the state directory.
var ErrLocked = errors.New("another diskwarden agent holds its lock; run one agent per node")

var errTakenOver = fmt.Errorf("%w, and then restart this one", ErrLocked)

// Ledger is an open, locked state directory. It is safe for concurrent use.
type Ledger struct {
	dir   string
	lock  *os.File
	write WriteFunc
	log   *slog.Logger
	// copied is set by Copy: nothing in the directory may change.
	copied bool

	// locking guards lock after Open.
	locking sync.Mutex
	// takenOver says that the directory was replaced, and that another agent has locked the new one.
	// What is in memory may then be older than the files, so nothing is written ever again.
	takenOver atomic.Bool
	// writing serialises the writes to each file, and lets most files be written at once.
	writing [64]sync.Mutex
	// wipes spares each wipe a listing of wipesDir, whose lock guards it.
	wipes []keptWipe

	mu      sync.Mutex
	records map[ID]Record
	index   discovery.Index[ID]
	byPath  map[string][]ID
	retired map[ID]bool
	damaged map[ID]bool
	disks   map[ID]diskRecord
	outbox  map[ID]outgoing
	latest  write
}

// write is one try to store a text in the directory sub.
type write struct {
	sub   string
	text  []byte
	fault error
}

// Open locks dir and reads it. A damaged record is set aside, and its volume
// counts as used. A record of a newer format is an error.
func Open(dir string, write WriteFunc, log *slog.Logger) (*Ledger, error) {
	l := empty(dir, write, log)
	if err := l.acquire(); err != nil {
		return nil, l.unusable(err)
	}
	if err := errors.Join(l.loadVolumes(), l.loadDisks(), l.loadOutbox()); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func empty(dir string, write WriteFunc, log *slog.Logger) *Ledger {
	return &Ledger{
		dir: dir, write: write, log: log,
		records: map[ID]Record{}, byPath: map[string][]ID{}, retired: map[ID]bool{}, damaged: map[ID]bool{}, disks: map[ID]diskRecord{},
		outbox: map[ID]outgoing{},
	}
}

// acquire makes the directories, and takes the lock unless it is held.
func (l *Ledger) acquire() error {
	if l.copied {
		return nil
	}
	for _, sub := range []string{volumesDir, disksDir, wipesDir, outboxDir} {
		if err := os.MkdirAll(filepath.Join(l.dir, sub), 0o700); err != nil {
			return err
		}
	}
	if err := statefile.SyncDir(l.dir); err != nil {
		return err
	}
	path := filepath.Join(l.dir, "lock")
	if l.lock != nil {
		held, _ := l.lock.Stat() // nil is the same as no file
		if named, err := os.Stat(path); err == nil && os.SameFile(held, named) {
			return nil
		}
	}
	lock, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return errors.Join(err, lock.Close())
	}
	if l.lock != nil {
		_ = l.lock.Close() // its file was removed, so it no longer locks anything
	}
	l.lock = lock
	return nil
}

func (l *Ledger) unusable(err error) error {
	if errors.Is(err, ErrLocked) {
		return fmt.Errorf("cannot use the state directory %s: %w", l.dir, err)
	}
	// Only the errno is quoted, so that the message is the same whichever file failed.
	var errno unix.Errno
	if errors.As(err, &errno) {
		err = errno
	}
	if errno == unix.ENOENT {
		return fmt.Errorf("the state directory %s was removed under the agent; if the agent cannot make it again, restart its pod", l.dir)
	}
	return fmt.Errorf("cannot write to the state directory %s (%w); free some space there or make it writable", l.dir, err)
}

// Close releases the lock.
func (l *Ledger) Close() error { return l.lock.Close() }

func (l *Ledger) loadVolumes() error {
	dir := filepath.Join(l.dir, volumesDir)
	paths, err := jsonFiles(dir)
	if err != nil {
		return err
	}
	wipes := sync.OnceValue(l.lastWipes)
	for _, path := range paths {
		file, err := readEnvelope[Record](path)
		if err == nil && !file.Data.sound(filepath.Base(path)) {
			err = fmt.Errorf("cannot use %s: %w: it lacks its ID or identity", path, errDamaged)
		}
		switch {
		case err != nil:
			if err := l.setAside(path, err); err != nil {
				return err
			}
			l.damaged[ID(strings.TrimSuffix(filepath.Base(path), ".json"))] = true
		case file.Format < Format:
			l.remember(file.Data.migrated(wipes(), wasContested(path)))
		default:
			l.remember(*file.Data)
		}
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), ".json"+damagedSuffix); ok {
			l.damaged[ID(id)] = true
		}
	}
	return err
}

func (r Record) sound(file string) bool {
	return string(r.ID)+".json" == file && !r.Identity.IsZero()
}

// setAside keeps a damaged file for a person to look at. Any other error in
// reading it is passed on.
func (l *Ledger) setAside(path string, why error) error {
	if !errors.Is(why, errDamaged) {
		return why
	}
	if l.copied {
		return nil
	}
	l.log.Warn("setting a damaged ledger file aside", "error", why)
	return os.Rename(path, path+damagedSuffix)
}

func (l *Ledger) remember(r Record) {
	r.revision++
	old := l.records[r.ID].PV.Path
	if l.byPath[old] = slices.DeleteFunc(l.byPath[old], func(id ID) bool { return id == r.ID }); len(l.byPath[old]) == 0 {
		delete(l.byPath, old)
	}
	if r.PV.Path != "" {
		l.byPath[r.PV.Path] = append(l.byPath[r.PV.Path], r.ID)
	}
	delete(l.retired, r.ID)
	if r.Retired != nil {
		l.retired[r.ID] = true
	}
	l.records[r.ID] = r
	l.index.Set(r.ID, r.Identity)
}

// Lookup gives the record of a volume. For one that has none it gives what
// the other records imply, not yet stored.
func (l *Ledger) Lookup(id discovery.Identity) Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	guess := Record{ID: idOf(id), Identity: id, Usage: usage.New()}
	var matching []Record
	for _, other := range l.overlapping(id) {
		if other.Identity.Matches(id) {
			matching = append(matching, other)
		}
		// A device that overlaps a volume which is not clean counts as used, since a sample
		// could miss the data. A filesystem need not, as a listing shows whether it is empty.
		if !other.Usage.Clean() && !id.IsFilesystem() {
			guess.Usage = guess.Usage.After(usage.WasClaimed)
		}
		if !other.Usage.NeverOffered() {
			guess.Usage = guess.Usage.After(usage.Offered)
		}
	}
	if len(matching) > 0 {
		return slices.MaxFunc(matching, byAuthority)
	}
	// Weak disks in one slot, or disks behind one placeholder WWID, hash alike.
	for l.records[guess.ID].Stored() {
		guess.ID = digest(string(guess.ID))
	}
	if l.damaged[guess.ID] {
		guess.Usage = guess.Usage.After(usage.WasClaimed).Finding("a damaged ledger record")
	}
	return guess
}

// byAuthority orders the records of one volume. The first release made a second
// one when a disk's WWID changed. The record that has a PV is used, or else the
// one that last had a PV, or else the one that is not clean.
func byAuthority(a, b Record) int {
	rank := func(r Record) []int64 {
		one := map[bool]int64{true: 1}
		return []int64{one[r.PV.Name != ""], r.NewestPV, one[!r.Usage.Clean()]}
	}
	return slices.Compare(rank(a), rank(b))
}

// Unclaimed names a damaged file whose volume has not been seen since, or gives
// "". The volume may come back under other identifiers, and then looks new.
func (l *Ledger) Unclaimed() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(l.damaged)) {
		if !l.records[id].Stored() {
			return filepath.Join(l.dir, volumesDir, string(id)+".json"+damagedSuffix)
		}
	}
	return ""
}

// Overlapping lists the records whose bytes overlap id, its own included.
func (l *Ledger) Overlapping(id discovery.Identity) []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.overlapping(id)
}

func (l *Ledger) overlapping(id discovery.Identity) []Record {
	return l.named(l.index.Overlapping(id))
}

// Lookalikes lists the records that may be of id's bytes under other identifiers.
func (l *Ledger) Lookalikes(id discovery.Identity) []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.named(l.index.MayOverlap(id))
}

// LinkedTo lists the records that have a PV at a host path.
func (l *Ledger) LinkedTo(path string) []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.named(l.byPath[path])
}

// All lists every record.
func (l *Ledger) All() []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.named(slices.Sorted(maps.Keys(l.records)))
}

// Retired lists the records of retired volumes.
func (l *Ledger) Retired() []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.named(slices.Sorted(maps.Keys(l.retired)))
}

func (l *Ledger) named(ids []ID) []Record {
	records := make([]Record, len(ids))
	for i, id := range ids {
		records[i] = l.records[id]
	}
	return records
}

// Put stores a record durably, unless it was written since it was read.
func (l *Ledger) Put(r Record) (Record, error) {
	return l.Change(r.ID, func(current Record) (Record, error) {
		if current.revision != r.revision {
			return r, ErrChanged
		}
		return r, nil
	})
}

// Change stores what edit makes of the current record, with no write between.
func (l *Ledger) Change(id ID, edit func(Record) (Record, error)) (Record, error) {
	defer l.lockFile(id)()
	l.mu.Lock()
	current := l.records[id]
	l.mu.Unlock()
	r, err := edit(current)
	if err != nil || r.Equal(current) {
		return current, err
	}
	if err := l.store(volumesDir, string(id), encode(r)); err != nil {
		return current, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remember(r)
	return l.records[id], nil
}

func (l *Ledger) lockFile(id ID) (unlock func()) {
	var sum int
	for _, b := range []byte(id) {
		sum += int(b)
	}
	lock := &l.writing[sum%len(l.writing)]
	lock.Lock()
	return lock.Unlock
}

func (l *Ledger) store(sub, name string, text []byte) error {
	// That is no fault of the directory, and so must hold up no other volume.
	if err := statefile.Fits(text); err != nil {
		return fmt.Errorf("cannot write %s/%s.json to the state directory: %w", sub, name, err)
	}
	if l.takenOver.Load() {
		return l.noteWrite(write{sub, text, errTakenOver})
	}
	return l.noteWrite(write{sub, text, l.write(filepath.Join(l.dir, sub, name+".json"), text)})
}

func (l *Ledger) noteWrite(w write) error {
	if w.fault != nil {
		w.fault = l.unusable(w.fault)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest = w
	return w.fault
}
